"""Split a graph's nodes in two so as to cut the most edges, with one layer of QAOA."""

import argparse
import re

import networkx as nx
from harness import Example

import qcompile as qx
from qcompile import templates

TRIANGLE = [(0, 1), (1, 2), (0, 2)]


def main(example: Example) -> None:
    # A qubit for each node says which side it is on.
    graph = nx.convert_node_labels_to_integers(nx.Graph(example.options.edges), ordering="sorted")
    circuit = qx.Circuit(len(graph))
    templates.qaoa(circuit, circuit.parameter("angles", (1, 2)), graph)

    # Training minimises, so the loss is minus the mean size of the cut.
    loss = example.compile(circuit, qx.expval(-templates.maxcut(graph)))
    start = example.random.uniform(0.1, 0.4, (1, 2))
    result = qx.train(loss, start, optimizer="adam", stepsize=0.03, steps=200, convergence_interval=None)
    mean_cut = -loss(result.params)

    # Each shot is a split. Keep the best.
    shots = example.compile(circuit, qx.samples(512))(result.params, seed=example.seed)
    cuts = sum(shots[:, a] != shots[:, b] for a, b in graph.edges)
    sides = "".join(map(str, shots[cuts.argmax()]))
    print(f"the best of 512 shots is {sides}, which cuts {cuts.max()} of {len(graph.edges)} edges")

    example.record(steps=result.steps, initial_mean_cut=-result.losses[0], mean_cut=mean_cut)
    if example.options.edges == TRIANGLE:
        example.require(mean_cut > 1.995, "the mean cut is above 1.995")
        example.require(cuts.max() == 2, "the best shot cuts 2 edges")
    else:
        example.require(mean_cut > len(graph.edges) / 2, "the mean cut is above that of a random split")


def edge(text: str) -> tuple[int, int]:
    nodes = re.fullmatch(r"([0-9]+)-([0-9]+)", text)
    if not nodes or int(nodes[1]) == int(nodes[2]):
        raise argparse.ArgumentTypeError(f"expected two different nodes such as 0-1, not {text!r}")
    return int(nodes[1]), int(nodes[2])


if __name__ == "__main__":
    example = Example("qaoa_maxcut", __doc__)
    example.parser.add_argument(
        "--edges", type=edge, nargs="+", default=TRIANGLE, metavar="A-B", help="default: 0-1 1-2 0-2"
    )
    example.run(main)
