"""The derivatives of a program as *terms*, and the rules that differentiate and batch a term.

A term is either the mixed derivative of the results along some tangents, or the gradient of the product of
that derivative with cotangents. Both are linear in each tangent and in the cotangents, and symmetric in the
tangents. A derivative of a term, in either mode, is therefore made of terms again, and so on to any order.

The rules never look into an array, so PyTorch and JAX share them. They rely on two facts about shapes: a
tangent has the shape of its value, and a cotangent has the shape of its result.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from qcompile.interop.autodiff import BroadcastingProgram

Group: TypeAlias = dict[Any, Any]
"""Arrays by the name of a value, or by the number of a result. One that is left out is zero."""


class Term(NamedTuple):
    """With cotangents, it has an output for each name in `wrt`. Without, it has one for each result."""

    values: Group
    cotangents: Group
    tangents: tuple[Group, ...] = ()
    wrt: tuple[str, ...] = ()
    """In a plain call, these are the names by which a gradient may follow."""

    @property
    def groups(self) -> tuple[Group, ...]:
        return self.values, self.cotangents, *self.tangents

    @property
    def is_plain_call(self) -> bool:
        return not (self.cotangents or self.tangents)

    def arrays(self) -> list[Any]:
        """The arrays in one list, as the frameworks take them."""
        return [array for group in self.groups for array in group.values()]

    def form(self) -> "Form":
        return Form(tuple(map(tuple, self.groups)), self.wrt)

    def output_keys(self, model: BroadcastingProgram) -> Sequence[Any]:
        return self.wrt if self.cotangents else range(len(model.outputs))

    def mapped(self, function: Callable[[Any, Any], Any]) -> "Term":
        """The term with `function(key, array)` in the place of each array."""
        values, cotangents, *tangents = [
            {key: function(key, array) for key, array in group.items()} for group in self.groups
        ]
        return Term(values, cotangents, tuple(tangents), self.wrt)


class Form(NamedTuple):
    """A term without its arrays. It can be hashed."""

    keys: tuple[tuple[Any, ...], ...]
    wrt: tuple[str, ...]

    @property
    def is_gradient(self) -> bool:
        return bool(self.keys[1])

    def term(self, arrays: Sequence[Any]) -> Term:
        """The inverse of `Term.arrays`. An array that is None is left out."""
        remaining = iter(arrays)
        groups: list[Group] = []
        for keys in self.keys:
            groups.append({})
            for key in keys:
                if (array := next(remaining)) is not None:
                    groups[-1][key] = array
        return Term(groups[0], groups[1], tuple(groups[2:]), self.wrt)


Apply: TypeAlias = Callable[[Term], Sequence[Any]]
"""Gives a term's outputs, in such a way that the framework can differentiate them."""
ToFront: TypeAlias = Callable[[Any, int | None, int], Any]
"""Moves an array's axis to the front. If the axis is None, it repeats the array along a new one of a size."""


def jvp_terms(term: Term, changes: Term) -> list[Term]:
    """The terms whose sum is the change of a term's outputs, when its arrays change by those of `changes`."""
    if not term.cotangents:
        term = term._replace(wrt=())
    terms = []
    if changes.values:
        terms.append(term._replace(tangents=(*term.tangents, changes.values)))
    if changes.cotangents:
        terms.append(term._replace(cotangents=changes.cotangents))
    for number, change in enumerate(changes.tangents):
        if change:
            terms.append(term._replace(tangents=(*_without(term.tangents, number), change)))
    return terms


def vjp(
    form: Form, arrays: Sequence[Any], incoming: Sequence[Any], wanted: Sequence[bool], apply: Apply
) -> list[Any]:
    """The cotangents of a term's arrays, from those of its outputs. None stands for zero in both.

    `wanted` has a flag for each array. No tangent or cotangent is needed for its own gradient, so the
    wanted ones may be None in `arrays`, if they are all in one group.
    """
    term = form.term(arrays)
    keys = form.wrt if form.is_gradient else range(len(incoming))
    given = {key: array for key, array in zip(keys, incoming, strict=True) if array is not None}
    if not given:
        return [None] * len(wanted)
    if form.is_gradient:
        cotangents, tangents = term.cotangents, (*term.tangents, given)
    else:
        cotangents, tangents = given, term.tangents

    def gradient(along: tuple[Group, ...], names: Group) -> Group:
        if not names:
            return {}
        return dict(zip(names, apply(Term(term.values, cotangents, along, tuple(names))), strict=True))

    asked = form.term([flag or None for flag in wanted])
    groups = [gradient(tangents, asked.values), {}]
    if asked.cotangents:
        results = apply(Term(term.values, {}, tangents))
        groups[1] = {number: results[number] for number in asked.cotangents}
    groups += [gradient(_without(tangents, number), names) for number, names in enumerate(asked.tangents)]
    return [group.get(key) for group, keys in zip(groups, form.keys, strict=True) for key in keys]


def _without(tangents: tuple[Group, ...], number: int) -> tuple[Group, ...]:
    return tangents[:number] + tangents[number + 1 :]


def vmap(
    model: BroadcastingProgram, term: Term, axes: Sequence[int | None], apply: Apply, to_front: ToFront
) -> list[Any]:
    """A term's outputs with a mapped axis in front, from one term that has one more batch axis.

    `axes` has the mapped axis of each array, or None.
    """
    form, arrays = term.form(), term.arrays()
    size = next(array.shape[axis] for array, axis in zip(arrays, axes, strict=True) if axis is not None)
    # Each example has a gradient of its own, so it needs its own copy of the values in `wrt`.
    mapped_keys = {*term.wrt, *term.cotangents, *(key for group in form.term(axes).groups for key in group)}
    keys = [key for group in form.keys for key in group]
    for place, (key, array, axis) in enumerate(zip(keys, list(arrays), axes, strict=True)):
        if key in mapped_keys:
            arrays[place] = to_front(array, axis, size)
    stacked = form.term(arrays)

    # Batch axes line up at their ends, so the new axis has to come before the most that any value has.
    depths = {
        name: len(model.batch_axes(name, array)) - int(name in mapped_keys)
        for name, array in (model.bound | stacked.values).items()
    }
    depth = max(depths.values())

    def padded(key: Any, array: Any) -> Any:
        missing = depth - depths.get(key, depth)  # a cotangent has every batch axis
        if key not in mapped_keys or not missing:
            return array
        return array.reshape((size, *[1] * missing, *array.shape[1:]))

    outputs = apply(stacked.mapped(padded))
    if not term.cotangents:
        return list(outputs)
    return [
        output.reshape(stacked.values[name].shape) for name, output in zip(term.wrt, outputs, strict=True)
    ]
