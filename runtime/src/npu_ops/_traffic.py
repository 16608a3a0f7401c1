"""The bytes that one of torch's ops really moves, which can be fewer than its tensors hold."""

from collections.abc import Mapping

# Of `self`, these ops use the shape and not the values.
_IGNORE_SELF = {
    *("copy", "fill", "zero", "_foreach_zero", "nll_loss_backward", "nll_loss2d_backward"),
    *("zeros_like", "ones_like", "full_like", "rand_like", "randn_like"),
    *("new_zeros", "new_ones", "new_full"),
}
# So do these, in place.
_DRAW = {"normal", "uniform", "bernoulli", "random", "exponential"}
# These read from their first tensor only the elements that they return, or one for each target.
_PICK = {
    *("index", "index_select", "gather", "take", "embedding"),
    *("nll_loss_forward", "nll_loss2d_forward"),
}
# In place, these touch only as much of `self` as they are given values for.
_SCATTER = {
    *("_index_put_impl", "index_put", "index_add", "index_copy"),
    *("scatter", "scatter_add", "scatter_reduce"),
}


def moved(name: str, given: Mapping[str, int], written: int, in_place: bool) -> tuple[int, int]:
    """The bytes read and written by the op `name`, such as `add_`.

    `given` has the bytes of its tensor arguments by name, in order, and `written` its results'.
    """
    op, read = name.removesuffix("_"), dict(given)
    if op in _IGNORE_SELF or (op in _DRAW and in_place):
        read.pop("self", None)
    elif op in _PICK and read:
        first = next(iter(read))
        read[first] = min(read[first], max(written, read.get("target", 0)))
    elif op in _SCATTER and in_place:
        read.pop("self", None)
        written = read["self"] = min(written, max(read.values(), default=0))
    return sum(read.values()), written
