"""Train a 64-qubit IQP circuit on handwritten digits, and see whether it learns which pixels go together."""

import argparse
import sys

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

import qcompile as qx
from qcompile import iqp

MARK = 0.85
"""The least Pearson correlation between the model's covariances and those of digits that it never saw."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=400)
parser.add_argument("--plot", default="iqp_digits.png", help="where the picture goes")
options = parser.parse_args()

# The 8×8 digits of E. Alpaydin and C. Kaynak, as scikit-learn ships them. A pixel is a qubit, and ink is 1.
images = np.random.default_rng(0).permutation(load_digits().data >= 8)
training, held_out = images[:1300], images[1300:]

# A gate on every pixel and on every pair. The state would have 2^64 amplitudes, and is never formed.
model = iqp.Model(64, iqp.local_gates(64, max_weight=2))
start = iqp.starting_angles(model, training)

# A narrower kernel compares more pixels at a time: half of the median distance makes it three or four.
loss = iqp.MMD(model, training, bandwidth=iqp.median_heuristic(training) / 2, samples=256)
result = qx.train(loss, start, stepsize=0.004, steps=options.steps, convergence_interval=None)

pairs = np.triu_indices(64, k=1)


def covariances(params: np.ndarray) -> np.ndarray:
    """⟨Z_i Z_j⟩ - ⟨Z_i⟩⟨Z_j⟩ for each pair of pixels."""
    means, _ = model.expval(params, iqp.pauli_observables(64, orders=[1, 2]), samples=20_000)
    return means[64:] - np.outer(means[:64], means[:64])[pairs]


observed = np.cov(np.where(held_out.T, -1, 1))[pairs]  # Z is -1 for ink
learned = covariances(result.params)
before, after = np.corrcoef([observed, covariances(start), learned])[0, 1:]
print(f"{model.num_gates} gates, {result.steps} steps, {result.seconds:.1f} s")
print(f"correlation with the held-out covariances: {before:.3f} at the start, {after:.3f} when trained")

figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
result.plot(ax=left).set(ylabel="squared MMD", title="Training loss")
both = np.zeros((64, 64))
both[pairs], both.T[pairs] = learned, observed
figure.colorbar(middle.imshow(both, cmap="RdBu_r", vmin=-0.6, vmax=0.6), label="covariance", extend="both")
middle.set(xlabel="pixel", ylabel="pixel", title="Learned (above) and held-out (below)")
right.axline((0, 0), slope=1, color="gray", linewidth=1)
right.scatter(observed, learned, s=6, alpha=0.5)
right.set(
    xlabel="held-out covariance", ylabel="learned covariance", title=f"Pairs of pixels, r = {after:.2f}"
)
figure.savefig(options.plot, dpi=90)
print(f"wrote {options.plot}")

if not after > MARK:
    sys.exit(f"The model missed its mark: the correlation is {after:.3f}, and must be above {MARK}.")
