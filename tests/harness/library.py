"""Builds C programs against libbelfry, and runs them on a chief."""

import os
import shlex

from harness.processes import ROOT, flags, free_address, output_of


def build_uninstalled(belfry, source, *compiler_flags):
    """Builds a program against the library in the build folder, and returns its path."""
    program = belfry.folder / source.stem
    linking = [f"-L{belfry.build}", f"-Wl,-rpath,{belfry.build}", "-lbelfry", "-lm"]
    output_of("cc", *compiler_flags, f"-I{ROOT}/client", source, "-o", program, *linking)
    return program


def install(belfry):
    """Installs what the .deb holds, and returns the prefix."""
    prefix = belfry.folder / "prefix"
    output_of("cmake", "--install", belfry.build, "--prefix", prefix, "--component", "program")
    return prefix


def build_program(prefix, name):
    """Builds tests/cluster/library_NAME.c against what is installed, by pkg-config, with the leak checker."""
    environment = os.environ | {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    words = shlex.split(output_of("pkg-config", "--cflags", "--libs", "belfry", env=environment))
    source = ROOT / f"tests/cluster/library_{name}.c"
    output_of("cc", "-Wall", "-Werror", "-fsanitize=address", source, "-o", prefix / name, *words)
    return prefix / name


class Chief:
    """A chief without a job. The first program that joins brings one."""

    def __init__(self, belfry, name="run", **options):
        self.belfry, self.folder = belfry, belfry.folder / name
        self.address = free_address()
        self.options = {"dir": name, "listen": self.address} | options
        self.start()

    def start(self, **options):
        self.process = self.belfry.start("ps", **self.options | options)

    def join(self, *command, env=None, **options):
        return self.belfry.start_program([*command, *flags(join=self.address, **options)], "program", env)

    def train(self, *command, workers=1, **options):
        programs = [self.join(*command, **options) for _ in range(workers)]
        self.process.wait()
        if workers == 1:  # Of several, one may come too late for a short job.
            programs[0].wait()
        return self.folder
