"""Groups that one column of codes or ratings makes alone are no groups."""

import numpy as np

from shoalkit.clustering.base.coreset import Sample
from shoalkit.clustering.selection.components import group_means, leading_components
from shoalkit.clustering.selection.separation import Groups, separate_groups
from shoalkit.clustering.selection.view import View


def beyond_codes(view: View, groups: Groups) -> Groups:
    """If a column of codes parts the groups best, join those that need it to stay apart."""
    if view.columns is None or not view.codes:
        return groups
    given = Sample(view.columns, view.sample.weights)
    while groups.k > 1:
        mass = np.bincount(groups.labels, given.weights)
        between = mass[mass > 0] @ np.square(group_means(given, groups.labels) - given.mean)
        if (best := int(between.argmax())) not in view.codes:
            break
        rest = np.delete(view.columns, best, axis=1)
        if not rest.size:
            break
        joined = separate_groups(leading_components(Sample(rest, given.weights)), groups.labels)
        if joined.k == groups.k:
            break
        groups = joined
    return groups
