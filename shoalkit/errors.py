"""The failures and warnings that a user can act on. Anything else is a bug."""


class InputError(ValueError):
    """The data, a setting or a path is wrong; the message says which and where.

    Attributes
    ----------
    setting : str or None
        The name of the setting or option at fault, if there is one.
    """

    def __init__(self, message: str, setting: str | None = None) -> None:
        super().__init__(message)
        self.setting = setting


class StaleCheckpoint(InputError):
    """A checkpoint holds progress for other data or settings."""


class ClusterError(RuntimeError):
    """The Dask cluster or the batch system could not do the work."""


class SpreadWarning(UserWarning):
    """One column varies so much more than the others that it decides the clusters alone."""


def no_row_passes(cut: str | None = None) -> InputError:
    return InputError(f"no row passes --where{f' {cut!r}' if cut else ''}", "where")
