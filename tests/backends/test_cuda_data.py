"""Values, starts, cotangents and results that stay on the GPU, on the emulated driver."""

import ctypes
import gc
from types import SimpleNamespace

import numpy as np
import pytest

import qcompile as qx
from qcompile.backends.cuda import dlpack
from qcompile.backends.cuda.arrays import DeviceArray
from tests.helpers.oracle import assert_close

WIRES, ROWS = 5, 300
RANDOM = np.random.default_rng(0)
VALUES = {"x": RANDOM.normal(size=(ROWS, WIRES)), "w": RANDOM.normal(size=(WIRES, 2))}
START = np.exp(1j * RANDOM.normal(size=(ROWS, 1 << WIRES))) / 2 ** (WIRES / 2)
ENERGY = qx.expval(qx.Z(0) @ qx.Y(1) + 0.5 * qx.X(2) + 3)


def programs(output, **options):
    circuit = qx.Circuit(WIRES)
    x, w = circuit.parameter("x", WIRES), circuit.parameter("w", (WIRES, 2))
    for wire in range(WIRES):
        circuit.ry(x[wire], wire).rz(w[wire, 0], wire).cx(wire, (wire + 1) % WIRES).rx(w[wire, 1], wire)
    return [
        qx.compile(circuit, output, device=device, tier="general", **options) for device in ("cuda", "cpu")
    ]


class ByDlpack:
    """As another library would offer an array."""

    def __init__(self, array, number=0):
        self.array, self.number, self.streams = DeviceArray.upload(array), number, []

    def __dlpack_device__(self):
        return 2, self.number

    def __dlpack__(self, *, stream):
        self.streams.append(stream)
        return dlpack.export(self.array._outline, None)


class ByInterface:
    def __init__(self, array):
        self.array = DeviceArray.upload(array)
        self.__cuda_array_interface__ = self.array.__cuda_array_interface__


def leaves(tree):
    if isinstance(tree, dict | tuple):
        return [leaf for each in (tree.values() if isinstance(tree, dict) else tree) for leaf in leaves(each)]
    return [tree]


def assert_same_on_gpu(found, expected, dtype="complex128"):
    for left, right in zip(leaves(found), leaves(expected), strict=True):
        assert isinstance(left, DeviceArray if isinstance(right, np.ndarray) else type(right))
        assert np.shape(left) == np.shape(right)
        assert_close(np.asarray(left), right, dtype)


def traffic(emulator, call):
    """The bytes that a second call brings to the host."""
    call()
    emulator.bytes_up = emulator.bytes_down = 0
    call()
    return emulator.bytes_down


@pytest.mark.parametrize("offer", [ByDlpack, ByInterface])
@pytest.mark.parametrize("dtype", ["complex128", "complex64"])
def test_nothing_of_a_linear_call_passes_through_the_host(emulator, offer, dtype):
    outputs = qx.state(), qx.probabilities([0, 3]), ENERGY, qx.density_matrix([1])
    cuda, cpu = programs(outputs, dtype=dtype)
    cotangents = tuple(np.cos(result) for result in cpu(VALUES, initial_state=START))
    values, start = {name: offer(value) for name, value in VALUES.items()}, offer(START)
    offered, names = tuple(map(offer, cotangents)), ["x", "w", "initial_state"]

    def call():
        results, pullback = cuda.linearize(values, wrt=names, initial_state=start, on_device=True)
        return results, pullback(offered)

    results, pullback = cpu.linearize(VALUES, wrt=names, initial_state=START)
    found, expected = call(), (results, pullback(cotangents))
    expected[1]["w"], found[1]["w"] = (
        expected[1]["w"] / ROWS,
        found[1]["w"] / ROWS,
    )  # it is a sum over the rows
    assert_same_on_gpu(found, expected, dtype)
    assert traffic(emulator, call) <= 8 * ROWS + 1000  # the start's norms, and flags
    assert np.array_equal(start.array, START)


@pytest.mark.parametrize(
    "name", ["value_and_grad", "jvp", "hvp", "hessian", "jacobian", "parameter_shift", "metric_tensor"]
)
def test_every_derivative_takes_and_leaves_its_arrays_there(emulator, name):
    cuda, cpu = programs(ENERGY)
    values = {"x": VALUES["x"][:2], "w": VALUES["w"]}
    given = [values] * (2 if name in ("jvp", "hvp") else 1)
    options = {} if name == "jvp" else {"wrt": ["x"]}
    offered = [{key: ByDlpack(value) for key, value in each.items()} for each in given]
    found = getattr(cuda, name)(*offered, on_device=True, **options)
    assert_same_on_gpu(found, getattr(cpu, name)(*given, **options))


def test_results_that_are_finished_on_the_host_go_back(emulator):
    cuda, cpu = programs((qx.purity([0]), qx.variance(qx.Z(1)), qx.samples(5), qx.counts(5)))
    values = {"x": VALUES["x"][:2], "w": VALUES["w"]}
    *arrays, counts = cuda({name: ByDlpack(each) for name, each in values.items()}, seed=0, on_device=True)
    assert_same_on_gpu(tuple(arrays[:2]), cpu(values, seed=0)[:2])
    assert isinstance(arrays[2], DeviceArray) and arrays[2].shape == (2, 5, WIRES)
    assert [sum(each.values()) for each in counts] == [5, 5]


def test_complex_and_integer_parameters_noise_and_bound_values(emulator):
    circuit = qx.Circuit(2)
    z, steps, p = (
        circuit.parameter("z", 2, dtype=complex),
        circuit.parameter("steps", dtype=int),
        circuit.parameter("p"),
    )
    with circuit.repeat(steps):
        circuit.ry(np.real(z[0] * z[1]), 0).cx(0, 1).depolarize(p, 1)
    values = {
        "z": np.array([0.3 + 1j, 2 - 0.5j], np.complex64),
        "steps": np.array([1, 3], np.int32),
        "p": np.array(0.1),
    }
    cuda, cpu = (
        qx.compile(circuit, qx.expval(p * qx.Z(1) + p), device=each, dtype="complex64")
        for each in ("cuda", "cpu")
    )
    offered = {name: ByDlpack(value) for name, value in values.items()}
    assert_same_on_gpu(cuda.value_and_grad(offered, on_device=True), cpu.value_and_grad(values), "complex64")
    assert_close(cuda.bind(offered)(), cpu(values), "complex64")


def test_strided_converted_conjugated_and_rounded_starts(emulator):
    class ConjugatedView(ByDlpack):
        """As in torch, the memory holds the numbers from before the conjugation."""

        def detach(self):
            return self

        def resolve_conj(self):
            return SimpleNamespace(resolve_neg=lambda: ByDlpack(self.array.conj()))

    program, start = qx.compile(qx.Circuit(1), qx.expval(qx.Y(0)), device="cuda"), np.array([1, 1j]) / 2**0.5
    strided = ByDlpack(np.repeat(start, 2).astype(np.complex64))
    strided.array = strided.array[::2]
    assert program(initial_state=ConjugatedView(start)) == pytest.approx(-1, abs=1e-12)
    assert program(initial_state=ByDlpack(1.000004 * start)) == pytest.approx(1, abs=1e-12)
    assert program(initial_state=strided) == pytest.approx(1, abs=1e-12)
    assert strided.streams == [1]  # the default stream waits for the other library


def test_bad_arrays_on_the_gpu_are_named(emulator):
    cuda, cpu = programs(ENERGY)
    remote = ByInterface(START)
    emulator.elsewhere.add(remote.array.address)
    for start, message in (
        (remote, "on GPU 1, and programs run on GPU 0"),
        (ByDlpack(START, number=1), "on GPU 1, and programs run on GPU 0"),
        (ByDlpack(START * np.arange(1, ROWS + 1)[:, None]), "norm 1, got 2 in row 1"),
        (ByDlpack(START[0, :8]), r"shape \(32,\)"),
    ):
        with pytest.raises(qx.QCompileError, match=message):
            cuda(VALUES, initial_state=start)
    with pytest.raises(ValueError, match=r"parameter 'w' must be finite, got nan at \[0, 1\]"):
        cuda(VALUES | {"w": ByDlpack(VALUES["w"] * [1, np.nan])})
    with pytest.raises(TypeError, match="real numbers, got complex"):
        cuda(VALUES | {"w": ByDlpack(1j * VALUES["w"])})
    with pytest.raises(TypeError, match="compile with device='cuda'"):
        cpu(VALUES, initial_state=remote)
    with pytest.raises(ValueError, match="compile with device='cuda'"):
        cpu(VALUES, on_device=True)


def test_a_capsule_says_cuda_and_keeps_the_memory_alive(emulator):
    for version, offset in ((None, 8), ((1, 0), 40)):
        array = DeviceArray.upload(np.arange(4.0))
        capsule, address = array.__dlpack__(max_version=version), array.address
        start = dlpack._capsule_pointer(capsule, dlpack._capsule_name(capsule)) + offset
        assert ctypes.c_int64.from_address(start - 8).value == address
        assert (ctypes.c_int32 * 2).from_address(start)[:] == list(array.__dlpack_device__()) == [2, 0]
        del array
        gc.collect()
        assert address in emulator.memory.blocks
        del capsule
        assert address not in emulator.memory.blocks


def test_a_view_that_jax_would_refuse_is_exported_as_a_copy(emulator):
    """A gradient is such a view, if an odd number of entries come before it."""
    array = DeviceArray.upload(np.arange(6.0))
    assert dlpack.outline_of(array[2:], 1).ctypes.data == array.address + 16
    for view in (array[1:], array[::2], np.broadcast_to(array, (1, 6))):
        taken = DeviceArray(dlpack.outline_of(view, 1))
        assert taken.address % 16 == 0 and taken.tolist() == view.tolist()
        with pytest.raises(BufferError, match="without a copy"):
            view.__dlpack__(copy=False)


def test_no_work_is_left_in_the_stream_when_another_library_gets_an_array(emulator):
    array = DeviceArray.upload(np.arange(3.0))
    zeros = array.imag
    assert not any(emulator.streams.values()) and zeros.tolist() == [0, 0, 0]


@pytest.mark.parametrize("dtype", [float, complex, int])
def test_an_array_on_the_gpu_does_what_numpy_does(emulator, dtype):
    host = np.arange(6).reshape(2, 3).astype(dtype)
    array = DeviceArray.upload(host)
    for function in (
        lambda a: np.add(a, [1, 2, 3]),
        lambda a: a.conj(),
        lambda a: a.sum(0, keepdims=True),
        lambda a: (complex(a[1, 1]), int(a.real[1, 1]), f"{a[1, 1]:.2f}"),
        lambda a: np.concatenate([a, [[1, 2, 3]]]),
        lambda a: np.concatenate([a, a], None),
    ):
        np.testing.assert_array_equal(function(array), function(host), strict=True)
    for other in (array[:1], array[:, :1]):
        with pytest.raises(ValueError, match="must match"):
            np.stack([array, other])


def test_a_change_in_place_reaches_the_gpu_or_is_refused(emulator):
    array = DeviceArray.upload(np.arange(6.0).reshape(2, 3))
    array += 1
    array *= 2
    array[0, 1:] = 0
    assert array.tolist() == [[2, 0, 0], [8, 10, 12]] and array.sum(0).tolist() == [10, 10, 12]
    for change in (lambda: array.sort(), lambda: np.copyto(array, 0), lambda: array.__setitem__([0], 1)):
        with pytest.raises(ValueError, match=r"read-only|integers and slices"):
            change()
    array[:] = array[::-1]
    assert array.tolist() == [[8, 10, 12], [2, 0, 0]]
    with pytest.raises(TypeError, match="cannot cast"):
        array += 1j
    with pytest.raises(ValueError, match="read-only"):
        DeviceArray.upload(np.arange(3))[0] = 1


@pytest.fixture
def host_as_gpu(emulator, monkeypatch):
    """The frameworks here run on the CPU. The emulator can read their memory, so it passes for a GPU's."""
    emulator.memory.is_hidden = False
    outline_of = dlpack.outline_of
    monkeypatch.setattr(dlpack, "outline_of", lambda value, stream: outline_of(value, None))
    monkeypatch.setattr(dlpack, "CUDA", dlpack.CPU)
    return emulator


def test_torch_tensors_stay_on_the_gpu_and_in_its_stream(host_as_gpu, monkeypatch):
    torch = pytest.importorskip("torch")
    from qcompile import torch as adapter

    def gradients(program):
        values = {name: torch.tensor(value, requires_grad=True) for name, value in VALUES.items()}
        values["x"] = values["x"].reshape(3, -1, WIRES)
        state, energy = adapter.function(program)(values)
        return (
            state,
            energy,
            *torch.autograd.grad(state.imag.sum() + energy.square().mean(), list(values.values())),
        )

    cuda, cpu = programs((qx.state(), ENERGY))
    expected = gradients(cpu)
    monkeypatch.setattr(adapter, "_is_on_gpu", lambda tensor: True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=77))
    for found, right in zip(gradients(cuda), expected, strict=True):
        assert_close(found.detach().numpy(), right.detach().numpy())
    assert traffic(host_as_gpu, lambda: gradients(cuda)) < 1000
    assert list(host_as_gpu.streams) == [77]


@pytest.mark.parametrize("is_jitted", [False, True])
def test_jax_arrays_stay_on_the_gpu(host_as_gpu, monkeypatch, is_jitted):
    jax = pytest.importorskip("jax")
    from jax._src.interpreters import mlir

    from qcompile import jax as adapter

    def gradient(program):
        function = adapter.function(program)
        transformed = jax.value_and_grad(lambda values: (function(values) ** 2).mean())
        return lambda: jax.block_until_ready((jax.jit(transformed) if is_jitted else transformed)(values))

    values = {name: jax.numpy.asarray(value, "float32") for name, value in VALUES.items()}
    cuda, cpu = programs(ENERGY)
    expected = gradient(cpu)()
    rules = mlir._platform_specific_lowerings
    monkeypatch.setitem(rules["cpu"], adapter._primitive, rules["cuda"][adapter._primitive])
    monkeypatch.setattr(adapter, "_stream_of", lambda context: 77)
    for found, right in zip(leaves(gradient(cuda)()), leaves(expected), strict=True):
        assert_close(np.asarray(found), np.asarray(right), "complex64")
    assert traffic(host_as_gpu, gradient(cuda)) < 1000
    assert list(host_as_gpu.streams) == [77 if is_jitted else 1]
