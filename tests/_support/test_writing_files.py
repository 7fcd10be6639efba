"""What `qx.save` and checkpoints do to the file that is already there."""

import os
import stat
import struct
from contextlib import contextmanager
from pathlib import Path

import pytest

import qcompile as qx
from qcompile._support.errors import FileError
from qcompile._support.files import replacing

NOBODY = 65534
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


def write(path):
    with replacing(path) as file:
        file.write(b"new")


def old_file(mode):
    path = Path("old.json")
    path.write_text("old")
    path.chmod(mode)
    return path


@pytest.fixture(autouse=True)
def _in_a_folder_with_a_usual_umask(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o022)
    yield
    os.umask(before)


@contextmanager
def without_privileges(monkeypatch):
    """Root may write anything. Paths stay relative, since the folders above this one are root's alone."""
    user = os.geteuid()
    os.chmod(".", 0o777)
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "realpath", str)
        os.seteuid(user or NOBODY)
        try:
            yield
        finally:
            os.seteuid(user)


def test_a_read_only_file_is_kept(monkeypatch):
    path = old_file(0o444)
    with without_privileges(monkeypatch):
        write("other.json")
        with pytest.raises(FileError, match=r"old\.json: cannot be written: Permission denied"):
            write(path)
    assert path.read_text() == "old"


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666], ids=oct)
def test_the_new_file_never_has_more_readers_than_the_old(monkeypatch, mode):
    path, created, real_open = old_file(mode), [], os.open

    def watched(*arguments):
        descriptor = real_open(*arguments)
        created.append(stat.S_IMODE(os.fstat(descriptor).st_mode))
        return descriptor

    monkeypatch.setattr(os, "open", watched)
    write(path)
    assert created[-1] == 0o600
    assert (stat.S_IMODE(path.stat().st_mode), path.read_text()) == (mode, "new")


def test_a_first_file_follows_the_umask():
    write("folder/first.json")
    assert stat.S_IMODE(os.stat("folder/first.json").st_mode) == 0o644


def test_a_replaced_file_has_the_time_of_writing():
    os.utime(path := old_file(0o644), (1, 1))
    write(path)
    assert path.stat().st_mtime > 1


@needs_root
def test_the_owner_and_the_group_are_kept():
    os.chown(path := old_file(0o640), 1234, 5678)
    write(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@needs_root
def test_a_file_is_not_handed_to_another_group(monkeypatch):
    os.chown(path := old_file(0o640), NOBODY, 5678)
    with without_privileges(monkeypatch), pytest.raises(FileError, match="not in its group"):
        write(path)
    assert [each.read_text() for each in Path().iterdir()] == ["old"]


def test_a_folders_access_list_adds_no_reader():
    path = old_file(0o640)
    # Linux's encoding of user::rw-, user:1234:r--, group::---, mask::r--, other::---.
    entries = [(1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(".", "system.posix_acl_default", access)
    except (AttributeError, OSError):
        pytest.skip("this file system has no access control lists")
    write(path)
    assert "system.posix_acl_access" not in os.listxattr(path)
    os.setxattr(path, "system.posix_acl_access", access)
    write(path)
    assert os.getxattr(path, "system.posix_acl_access") == access


def test_a_pipe_is_written_into():
    os.mkfifo("pipe.json")
    with open(os.open("pipe.json", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        qx.save(qx.Circuit(3).h(0), "pipe.json")
        assert qx.loads(reader.read()).num_wires == 3
    assert Path("pipe.json").is_fifo()


def test_links_stay_links():
    path = old_file(0o600)
    for name, target in {"link": path, "dangling": "absent", "loop": "loop"}.items():
        Path(name).symlink_to(target)
    write("link")
    write("dangling")
    with pytest.raises(FileError, match="loop: cannot be written"):
        write("loop")
    assert all(map(os.path.islink, ["link", "dangling", "loop"]))
    assert path.read_text() == Path("absent").read_text() == "new"


@pytest.mark.parametrize("name", [".", "a\0b"])
def test_what_is_no_file_is_named(name):
    with pytest.raises(FileError, match="cannot be written"):
        write(name)
