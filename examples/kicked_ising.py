"""Plot the magnetization of a kicked Ising circuit on 127 qubits against the angle of the kick.

The circuit is that of Kim et al., Nature 618, 500 (2023), on the heavy-hexagon lattice of IBM's Eagle chip.
No state of 127 qubits is ever held: after five steps each spin depends on at most 19 of them.
"""

import argparse
import sys

import matplotlib.pyplot as plt
import numpy as np

import qcompile as qx

STEPS = 5


def heavy_hexagons():
    """Seven rows of qubits, with four more between each two rows to join them."""
    places = []
    for row in range(7):
        places += [(2 * row, column) for column in range(row == 6, 15 - (row == 0))]
        if row < 6:
            places += [(2 * row + 1, column) for column in range(2 * (row % 2), 15, 4)]
    wires = {place: wire for wire, place in enumerate(places)}
    neighbours = (
        ((row, column), near) for row, column in places for near in ((row, column + 1), (row + 1, column))
    )
    return len(places), [(wires[a], wires[b]) for a, b in neighbours if b in wires]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--points", type=int, default=17, help="how many angles from 0 to π/2")
parser.add_argument("--out", default="kicked_ising.png", help="the file for the plot")
arguments = parser.parse_args()

count, edges = heavy_hexagons()
circuit = qx.Circuit(count)
kick = circuit.parameter("kick")
with circuit.repeat(STEPS):
    for wire in range(count):
        circuit.rx(kick, wire)
    for a, b in edges:
        circuit.rzz(-np.pi / 2, a, b)

magnetization = qx.compile(circuit, qx.expval(sum(map(qx.Z, range(count))) / count))
angles = np.linspace(0, np.pi / 2, arguments.points)
values = magnetization(angles)  # one batch
print(f"{count} qubits and {len(edges)} couplings.", magnetization.explain().splitlines()[1])
for angle, value in zip(angles, values, strict=True):
    print(f"kick {angle:.3f}: magnetization {value:.6f}")

plt.plot(angles, values, "o-")
plt.xlabel("angle of the kick")
plt.ylabel(f"mean of Z after {STEPS} steps")
plt.savefig(arguments.out)

# At both ends the gates are Clifford gates, and the magnetization is known.
sys.exit(0 if np.allclose(values[[0, -1]], [1, 0], atol=1e-9) else 1)
