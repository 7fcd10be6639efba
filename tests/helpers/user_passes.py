"""Passes as a user would write them, with public names only."""

from dataclasses import replace

from qcompile import ir


def through_text(module):
    return ir.parse(ir.to_text(module))


def halve_rotations(module):
    """Each rotation becomes two of half the angle, which changes nothing."""

    def halve(operation):
        if not isinstance(operation, ir.Rotation):
            return [operation]
        half = replace(operation, terms=[term._replace(weight=term.weight / 2) for term in operation.terms])
        return [half, half]

    return replace(module, body=ir.map_operations(module.body, halve))
