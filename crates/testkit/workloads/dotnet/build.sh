#!/bin/sh
# Usage: build.sh DOTNET_ROOT NAME [OPTION]...
# Compiles NAME.cs into the current folder with the SDK's own compiler, which needs no package feed.
# $LIBRARIES can name a folder whose assemblies are used in place of the SDK's.
set -eu
root=$1 name=$2
shift 2
export DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_NOLOGO=1 DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1
# So short a run would gain nothing from being compiled again.
export DOTNET_TC_CallCounting=0
for library in "${LIBRARIES:-$(echo "$root"/packs/Microsoft.NETCore.App.Ref/*/ref/*)}"/*.dll; do
    echo "-r:$library"
done >references.rsp
"$root/dotnet" "$root"/sdk/*/Roslyn/bincore/csc.dll -nologo -optimize -unsafe -warnaserror -debug:portable \
    -out:"$name.dll" @references.rsp "$@" "$(dirname "$0")/$name.cs"
cat >"$name.runtimeconfig.json" <<END
{"runtimeOptions": {
    "framework": {"name": "Microsoft.NETCore.App", "version": "$(ls "$root/shared/Microsoft.NETCore.App")"},
    "configProperties": {"System.Globalization.Invariant": true}
}}
END
