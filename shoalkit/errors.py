"""The two failures that a user can act on. Anything else is a bug."""


class InputError(ValueError):
    """The data, a setting or a path is wrong; the message says which and where."""


class StaleCheckpoint(InputError):
    """A checkpoint holds progress for other data or settings."""


class ClusterError(RuntimeError):
    """The Dask cluster or the batch system could not do the work."""
