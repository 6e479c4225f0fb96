"""Why a model is opened without its trees."""


class NoTreesError(TypeError):
    """The model is of a kind that is no link of one sum of trees. The message says why."""


class OwnLinksError(NoTreesError):
    """Its members are trees, but it averages them after their links. Their splits can be pooled."""
