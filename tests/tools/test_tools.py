import shutil
import subprocess
import sys

from tests.support import ROOT


def test_the_stored_schema_is_the_installed_caffes(tmp_path):
    subprocess.run([sys.executable, ROOT / "tools/generate_schema.py", "--out", tmp_path], check=True)
    for name in ("caffe.desc", "caffe_pb2.pyi"):
        assert (tmp_path / name).read_bytes() == (ROOT / "carving/formats" / name).read_bytes()


def install(tmp_path, *programs):
    """Runs the installer with only these programs, and the basic ones, on PATH."""
    (tmp_path / "bin").mkdir(exist_ok=True)
    for name in ("realpath", "dirname", "basename", "uname", "head", "ls", *programs):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name if name != "conda" else "false"))
    command = [shutil.which("bash"), ROOT / "tools/install_caffe.sh", tmp_path / "prefix"]
    done = subprocess.run(command, env={"PATH": str(tmp_path / "bin")}, capture_output=True, text=True)
    assert done.returncode == 1
    return done.stderr


def test_without_conda_the_installer_says_what_to_install(tmp_path):
    assert "Install micromamba" in install(tmp_path)


def test_the_installer_keeps_out_of_another_environment(tmp_path):
    (tmp_path / "prefix/conda-meta").mkdir(parents=True)
    assert "not made by this script" in install(tmp_path, "conda")
    assert (tmp_path / "prefix/conda-meta").exists()
