"""Usage: dotnet-arm64.py PROGRAM DOTNET_ROOT

Makes an arm64 `dotnet` in the current folder out of PROGRAM, a single-file program for .NET 10.
Its own code is replaced by a launcher, and its libraries are copied to `libraries`.
"""

import struct
import subprocess
import sys
from pathlib import Path

# The address of the list of files lies before these bytes.
MARK = bytes.fromhex("8b1202b96a612038727b930214d7a032")
LAUNCHER = """
using System.Reflection;
var program = System.Runtime.Loader.AssemblyLoadContext.Default.LoadFromAssemblyPath(System.IO.Path.GetFullPath(args[0]));
var main = program.GetType(program.GetName().Name).GetMethod("Main", BindingFlags.Static | BindingFlags.NonPublic);
main.Invoke(null, null);
"""


def entries(bundle: bytearray) -> dict[str, int]:
    """For each file, where the list has its offset and its size."""
    (at,) = struct.unpack_from("<q", bundle, bundle.index(MARK) - 8)
    (count,) = struct.unpack_from("<I", bundle, at + 8)
    at += 13 + bundle[at + 12] + 40
    found = {}
    for _ in range(count):
        length = bundle[at + 25]
        found[bundle[at + 26 : at + 26 + length].decode()] = at
        at += 26 + length
    return found


def main(program: Path, root: Path) -> None:
    bundle = bytearray(program.read_bytes())
    files, libraries = entries(bundle), Path("libraries")
    libraries.mkdir()
    for name in ("System.Private.CoreLib.dll", "System.Console.dll"):
        offset, size = struct.unpack_from("<2q", bundle, files[name])
        (libraries / name).write_bytes(bundle[offset : offset + size])

    own = Path(f"{program.name}.dll")
    Path("Launcher.cs").write_text(LAUNCHER)
    compiler = [root / "dotnet", *root.glob("sdk/*/Roslyn/bincore/csc.dll"), "-nologo"]
    references = [f"-r:{path}" for path in libraries.iterdir()]
    subprocess.run([*compiler, *references, f"-out:{own}", "Launcher.cs"], check=True)
    bundle += bytes(-len(bundle) % 4096)
    struct.pack_into("<2q", bundle, files[own.name], len(bundle), own.stat().st_size)
    Path("dotnet").write_bytes(bundle + own.read_bytes())
    Path("dotnet").chmod(0o755)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
