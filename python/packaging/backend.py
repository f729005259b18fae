"""Builds the wheel with maturin, after staging the `numapool` command and the preload for it.

pip installs them as `bin/numapool` and `lib/libnumapool.so`, which is where the command looks.
`--config-settings profile=dev` makes a quick, unoptimised build.
"""

import os
import shutil
import subprocess
from pathlib import Path

import maturin

PACKAGE = Path(__file__).resolve().parent.parent
ROOT = PACKAGE.parent


class UnsupportedOperation(Exception):
    """The name by which build tools know that there is no source distribution."""


def stage(profile: str) -> None:
    # Apart by default, or this command, which lacks hwloc, would replace the one that cargo built.
    target = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target" / "wheel").resolve()
    os.environ["CARGO_TARGET_DIR"] = str(target)
    # The wheel has the library as a file.
    os.environ["EMBED_LIBNUMAPOOL"] = "no"
    if not shutil.which("cargo"):
        raise SystemExit("cargo is missing; install Rust 1.95 or later with rustup")
    # Naming the extension gives the library the features that it will have there.
    packages = ["--package", "numapool", "--package", "numapool-python", "--no-default-features"]
    build = ["cargo", "build", "--locked", "--profile", profile, "--bin", "numapool", *packages]
    subprocess.run(build, cwd=ROOT, check=True)
    preload = subprocess.check_output([ROOT / "scripts" / "build-preload"], text=True).rstrip("\n")
    products = target / os.environ.get("CARGO_BUILD_TARGET", "")
    command = products / ("debug" if profile == "dev" else profile) / "numapool"

    data = PACKAGE / "numapool.data"
    shutil.rmtree(data, ignore_errors=True)
    for file, directory in [(command, data / "scripts"), (Path(preload), data / "data" / "lib")]:
        directory.mkdir(parents=True)
        shutil.copy(file, directory)


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, str] | None = None,
    metadata_directory: str | None = None,
) -> str:
    settings = dict(config_settings or {})
    profile = settings.pop("profile", "release")
    stage(profile)
    arguments = f"--profile {profile} {settings.get('maturin.build-args', '')}"
    return str(maturin.build_wheel(wheel_directory, {**settings, "maturin.build-args": arguments}))


def build_sdist(sdist_directory: str, config_settings: dict[str, str] | None = None) -> str:
    raise UnsupportedOperation("the wheel needs the whole repository; build it from a checkout")
