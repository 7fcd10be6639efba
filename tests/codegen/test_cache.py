"""The kernel cache saves time, stays within its limit, and turns every fault into a recompile."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from qcompile.cli import main
from qcompile.codegen import cache
from tests.helpers.prebuilt import IS_PREBUILT

BLOCK = 4096
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files and users")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("QCOMPILE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def blocks_in(folder):
    return sum(-(-path.stat().st_size // BLOCK) for path in files_in(folder))


def start(script, folder, *arguments):
    return subprocess.Popen(
        [sys.executable, "-c", script, *map(str, arguments)],
        env=os.environ | {"QCOMPILE_CACHE_DIR": str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    try:
        output, errors = process.communicate(timeout=180)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, "")
    return output


def limit(monkeypatch, blocks, blocks_between_trims=1):
    monkeypatch.setattr(cache, "_BYTES_BETWEEN_TRIMS", blocks_between_trims * BLOCK)
    monkeypatch.setattr(cache, "SIZE_LIMIT", blocks * BLOCK)


# Entries

SAMPLE_PATH = "qcode-entries/af2bdbe1aa9b6ec1e2ade1d694f41fc71a831d02.qcode"
SAMPLE = (
    b"qcompile-code 1\n"
    + bytes.fromhex("f5caeacf5c8e393e9a3c6a9ca47c3c069aafc7b13b2805d1fac65712ca02dac7")
    + b"not machine code"
)


def test_format_1_is_read_and_written(folder):
    (folder / SAMPLE_PATH).parent.mkdir(parents=True)
    (folder / SAMPLE_PATH).write_bytes(SAMPLE)
    assert cache.load("sample") == b"not machine code"
    assert cache.load("another") is None
    shutil.rmtree(folder)
    cache.store("sample", b"not machine code")
    assert {path: path.read_bytes() for path in files_in(folder)} == {folder / SAMPLE_PATH: SAMPLE}


def test_every_truncation_and_changed_byte_is_a_miss(folder):
    cache.store("sample", b"not machine code")
    damaged = [SAMPLE + b"\0", SAMPLE.replace(b"code 1", b"code 2")]
    for at in range(len(SAMPLE)):
        damaged += [SAMPLE[:at], SAMPLE[:at] + bytes([SAMPLE[at] ^ 1]) + SAMPLE[at + 1 :]]
    for entry in damaged:
        (folder / SAMPLE_PATH).write_bytes(entry)
        assert cache.load("sample") is None


@pytest.mark.parametrize(
    "intrude",
    [
        pytest.param(lambda path: os.mkfifo(path), id="pipe", marks=posix),
        pytest.param(lambda path: path.symlink_to(path.name), id="link to itself", marks=posix),
    ],
)
def test_something_else_in_an_entrys_place_is_replaced(folder, intrude):
    (folder / SAMPLE_PATH).parent.mkdir(parents=True)
    intrude(folder / SAMPLE_PATH)
    assert cache.load("sample") is None
    cache.store("sample", b"code")
    assert cache.load("sample") == b"code"


def test_a_directory_with_files_in_an_entrys_place_is_kept(folder):
    (folder / SAMPLE_PATH).mkdir(parents=True)
    (folder / SAMPLE_PATH / "notes").write_text("mine")
    cache.store("sample", b"code")
    assert cache.load("sample") is None
    assert files_in(folder) == [folder / SAMPLE_PATH / "notes"]


def test_a_full_disk_leaves_the_old_entry_and_no_fragment(folder, monkeypatch):
    def half_written(path, data, write=Path.write_bytes):
        write(path, data[: len(data) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    cache.store("sample", b"old")
    monkeypatch.setattr(Path, "write_bytes", half_written)
    cache.store("sample", b"new")
    assert cache.load("sample") == b"old"
    assert files_in(folder) == [folder / SAMPLE_PATH]


def test_a_killed_writers_file_is_never_read_and_is_removed_later(folder, monkeypatch):
    limit(monkeypatch, blocks=100)
    script = """
import os, pathlib
from qcompile.codegen import cache
pathlib.Path.replace = lambda *_: os._exit(0)
cache.store("sample", b"code")
"""
    finish(start(script, folder))
    [leftover] = files_in(folder)
    assert cache.load("sample") is None
    cache.store("sample", b"code")
    assert leftover.exists()  # for all that anyone can tell, its writer is still at work
    os.utime(leftover, (time.time() - 7200,) * 2)
    cache.store("sample", b"code")
    assert files_in(folder) == [folder / SAMPLE_PATH]


def test_the_source_digest_follows_the_source(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path.parent)
    digest, package = cache.source_digest.__wrapped__, tmp_path.name
    assert digest(package) != digest(package)
    (tmp_path / "kernel.py").write_text("a = 1")
    first = digest(package)
    (tmp_path / ".#kernel.py").mkdir()
    assert digest(package) == first
    (tmp_path / "kernel.py").write_text("a = 2")
    assert digest(package) != first
    with pytest.raises(ImportError):  # or a moved package would be compiled again by every process
        digest("qcompile.moved")


# The size limit


def test_the_limit_holds_after_every_store(folder, monkeypatch):
    limit(monkeypatch, blocks=32)
    for number, size in enumerate(np.random.default_rng(0).integers(3 * BLOCK, size=100)):
        cache.store(str(number), bytes(int(size)))
        assert cache.load(str(number)) == bytes(int(size))
        assert blocks_in(folder) <= 32
    assert blocks_in(folder) >= 20
    cache.store("most of the cache", bytes(30 * BLOCK))
    cache.store("too large", bytes(32 * BLOCK))
    assert (cache.load("most of the cache"), cache.load("too large")) == (bytes(30 * BLOCK), None)
    assert blocks_in(folder) <= 32


def test_occasional_trims_keep_the_size_near_the_limit(folder, monkeypatch):
    limit(monkeypatch, blocks=64, blocks_between_trims=4)
    sizes = []
    for number in range(300):
        cache.store(str(number), b"code")
        sizes.append(blocks_in(folder))
    assert 64 < max(sizes) < 96


def test_the_subdirectories_of_an_older_cache_are_cleared_too(folder):
    older = folder / SAMPLE_PATH.replace("entries", "af")
    older.parent.mkdir(parents=True)
    older.write_bytes(SAMPLE)
    cache.clear()
    assert list(folder.iterdir()) == []


def test_the_entry_used_longest_ago_goes_first(folder, monkeypatch):
    limit(monkeypatch, blocks=3)
    for age, key in enumerate("abc"):
        cache.store(key, b"code")
        os.utime(cache._path(key), (age, age))
    cache.load("a")
    cache.store("d", b"code")
    assert [key for key in "abcd" if cache.load(key)] == ["a", "c", "d"]


def test_entries_from_a_fast_clock_do_not_push_out_a_new_one(folder, monkeypatch):
    limit(monkeypatch, blocks=1)
    cache.store("a", b"code")
    os.utime(cache._path("a"), (time.time() + 86400,) * 2)
    cache.store("b", b"code")
    assert [key for key in "ab" if cache.load(key)] == ["b"]


SMALL_CACHE = """
import sys
from qcompile.codegen import cache
cache._BYTES_BETWEEN_TRIMS, cache.SIZE_LIMIT = 1, 3 * 4096
"""


@pytest.mark.slow
def test_the_limit_holds_over_processes_that_store_once(folder):
    for number in range(5):
        finish(start(SMALL_CACHE + "cache.store(sys.argv[1], b'code')", folder, number))
        assert blocks_in(folder) == min(number + 1, 3)


@pytest.mark.slow
def test_racing_writers_readers_and_clearers_see_whole_entries(folder):
    script = """
hits = 0
for step in range(1500):
    key = str(step % 5)
    cache.store(key, key.encode() * 3000)
    code = cache.load(key)
    assert code in (None, key.encode() * 3000)
    hits += code is not None
    if step % 100 == 50:
        cache.clear()
print(hits)
"""
    processes = [start(SMALL_CACHE + script, folder) for _ in range(3)]
    assert min([int(finish(process)) for process in processes]) > 0
    assert blocks_in(folder) <= 3


# The location


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, "/home/user/.cache/qcompile"),
        ({"QCOMPILE_CACHE_DIR": ""}, "/home/user/.cache/qcompile"),
        ({"XDG_CACHE_HOME": "/caches"}, "/caches/qcompile"),
        ({"XDG_CACHE_HOME": "relative"}, "/home/user/.cache/qcompile"),
        ({"QCOMPILE_CACHE_DIR": "~/kernels", "XDG_CACHE_HOME": "/caches"}, "/home/user/kernels"),
        ({"QCOMPILE_CACHE_DIR": "OFF"}, None),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="platformdirs knows the other systems' folders")
def test_location(monkeypatch, environment, expected):
    with monkeypatch.context() as patch:
        patch.setattr(os, "environ", {"HOME": "/home/user"} | environment)
        found = cache.directory()
    assert found == (expected and Path(expected))


@posix
@pytest.mark.parametrize("chosen", ["", "~/kernels", "off"])
def test_without_a_home_nothing_is_written(tmp_path, monkeypatch, chosen):
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)  # as for a container's user that has no name
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("QCOMPILE_CACHE_DIR", chosen)
    monkeypatch.chdir(tmp_path)
    cache.store("sample", b"code")
    assert (cache.directory(), cache.load("sample"), list(tmp_path.iterdir())) == (None, None, [])


@pytest.mark.parametrize("place", ["file", "file/below", "x" * 300], ids=["file", "below a file", "too long"])
def test_a_location_that_cannot_be_a_directory(tmp_path, monkeypatch, place):
    (tmp_path / "file").write_text("mine")
    monkeypatch.setenv("QCOMPILE_CACHE_DIR", str(tmp_path / place))
    cache.store("sample", b"code")
    assert cache.load("sample") is None
    assert main(["cache", "info"]) == main(["cache", "clear"]) == 0
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@posix
def test_other_users_cannot_enter_a_new_cache(folder):
    cache.store("sample", b"code")
    assert folder.stat().st_mode & 0o077 == (folder / SAMPLE_PATH).parent.stat().st_mode & 0o077 == 0


# The command


def test_info_and_clear(folder, capsys):
    cache.store("sample", bytes(500_000))
    cache.store("another", b"code")
    (folder / SAMPLE_PATH).with_suffix(".qcode-part").write_bytes(b"unfinished")
    assert main(["cache", "info"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        f"directory  {folder}",
        "entries    2",
        "size       0.49 MiB",
        "limit      256.00 MiB",
    ]
    assert main(["cache", "clear"]) == 0
    assert capsys.readouterr().out == f"Removed 2 entries (0.49 MiB) from {folder}\n"
    assert list(folder.iterdir()) == []


def test_clearing_and_trimming_leave_other_files(folder, monkeypatch):
    limit(monkeypatch, blocks=1)
    others = [folder / name for name in ("a.qcode", "ab/notes", "qcode-00/mine.qcode", "qcode-00/notes")]
    for path in others:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    cache.store("sample", b"code")
    assert main(["cache", "clear"]) == 0
    assert files_in(folder) == others


def test_clear_says_when_it_cannot(folder, monkeypatch, capsys):
    def refuse(path):
        raise OSError(errno.EROFS, "Read-only file system")

    cache.store("sample", b"code")
    monkeypatch.setattr(Path, "unlink", refuse)
    assert main(["cache", "clear"]) == 2
    assert f"cannot remove 1 of the cache's files, such as {folder / SAMPLE_PATH}" in capsys.readouterr().err


@pytest.mark.parametrize("action", ["info", "clear"])
def test_the_command_says_when_the_cache_is_off(monkeypatch, capsys, action):
    monkeypatch.setenv("QCOMPILE_CACHE_DIR", "off")
    assert main(["cache", action]) == 0
    assert "The cache is off" in capsys.readouterr().out


def test_importing_and_help_load_nothing_heavy_and_write_nothing(folder):
    script = """
import sys, qcompile, qcompile.templates
from qcompile.cli import main
assert main(["--help"]) == main(["cache", "info"]) == 0
qcompile.templates.ising(3)
print(*{name.split(".")[0] for name in sys.modules})
"""
    loaded = set(finish(start(script, folder)).splitlines()[-1].split())
    assert "qcompile" in loaded
    assert not loaded & {"numba", "llvmlite", "scipy", "networkx"}
    assert not folder.exists()


# Whole programs

PROGRAM = """
import json, sys
import numpy as np
import qcompile as qx
from llvmlite.binding import TargetMachine

compiled, emit = [], TargetMachine.emit_object
TargetMachine.emit_object = lambda *arguments: compiled.append(1) or emit(*arguments)

t, fixed, weight = map(float, sys.argv[1:])
circuit = qx.Circuit(3)
circuit.ry(circuit.parameter("t"), 0).cx(0, 1).cx(1, 2).rx(fixed, 2)
program = qx.compile(circuit, qx.expval(weight * qx.Z(2) + fixed * qx.Z(1)))
scale = weight * np.cos(fixed) + fixed
expected = [scale * np.cos(t), scale * np.cos(t), -scale * np.sin(t)]
np.testing.assert_allclose([program(t), *program.value_and_grad(t)], expected, atol=1e-10, rtol=0)
print(json.dumps([len(compiled), "numba" in sys.modules]))
"""


def run(folder, values=(0.3, 0.7, 1.5), before=""):
    """Check a value and a gradient in a new process. How much did it compile, and did it import numba?"""
    return tuple(json.loads(finish(start(before + PROGRAM, folder, *values))))


@pytest.fixture(scope="module")
def warmed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warmed")
    count, imported = run(folder)
    assert imported != IS_PREBUILT
    assert count == len(files_in(folder))
    return folder


@pytest.fixture
def copy(warmed, tmp_path):
    return shutil.copytree(warmed, tmp_path / "copy")


def kernels_in(folder):
    """The entries that export the symbol `kernel`. The others are the routines."""
    kernels = [path for path in files_in(folder) if b"\0kernel\0" in path.read_bytes().replace(b"\0_", b"\0")]
    assert 2 <= len(kernels) < len(files_in(folder))
    return kernels


def test_new_angles_and_coefficients_compile_nothing(copy):
    assert run(copy, (-1.1, 2.3, -0.4)) == (0, False)


def rewrite(change):
    return lambda path, other: path.write_bytes(change(path.read_bytes()))


DAMAGE = {
    "corrupt": rewrite(lambda entry: entry[:100] + bytes([entry[100] ^ 255]) + entry[101:]),
    "truncated": rewrite(lambda entry: entry[: len(entry) // 2]),
    "empty": rewrite(lambda entry: b""),
    "swapped": lambda path, other: shutil.copyfile(other, path),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.slow
def test_a_damaged_kernel_is_compiled_again_and_repaired(copy, damage):
    path, other, *_ = kernels_in(copy)
    entry = path.read_bytes()
    DAMAGE[damage](path, other)
    assert run(copy) == (1, False)
    assert path.read_bytes() == entry


@pytest.mark.parametrize("code", ["EROFS", "ENOSPC"])
@pytest.mark.slow
def test_a_cache_that_cannot_be_written_still_serves_what_it_has(copy, code):
    before = f"""
import errno, os, pathlib
def refuse(*arguments, **options):
    raise OSError(errno.{code}, os.strerror(errno.{code}))
os.utime = pathlib.Path.write_bytes = pathlib.Path.unlink = refuse
"""
    kernels_in(copy)[0].unlink()
    present = files_in(copy)
    assert run(copy, before=before) == (1, False)
    assert files_in(copy) == present


@pytest.mark.slow
def test_processes_race_to_compile_the_same_kernels(copy, warmed):
    for path in kernels_in(copy):
        path.unlink()
    for process in [start(PROGRAM, copy, t, 0.7, 1.5) for t in (0.1, 0.2, 0.3)]:
        finish(process)
    assert [path.name for path in files_in(copy)] == [path.name for path in files_in(warmed)]
    assert run(copy) == (0, False)


@pytest.mark.slow
def test_eight_processes_fill_one_empty_cache(tmp_path, warmed):
    for process in [start(PROGRAM, tmp_path, t / 10, 0.7, 1.5) for t in range(8)]:
        finish(process)
    assert [path.name for path in files_in(tmp_path)] == [path.name for path in files_in(warmed)]
    assert run(tmp_path) == (0, False)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_disk_that_fills_in_the_middle_of_each_write(tmp_path, warmed):
    before = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run(tmp_path, before=before) == (len(files_in(warmed)), not IS_PREBUILT)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.slow
def test_damaged_drivers_are_compiled_again(copy):
    for path in (entries := files_in(copy)):
        DAMAGE["truncated"](path, None)
    assert run(copy) == (len(entries), not IS_PREBUILT)
    assert run(copy) == (0, False)


@pytest.mark.slow
def test_another_version_of_llvm_shares_no_entry(copy):
    count = len(files_in(copy))
    assert run(copy, before="import llvmlite; llvmlite.__version__ += '.post1'") == (count, True)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["off", "a file"])
def test_programs_run_without_a_cache(warmed, tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    Path("a file").write_text("mine")
    assert run(place) == (len(files_in(warmed)), not IS_PREBUILT)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
