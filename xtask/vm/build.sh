#!/bin/bash
# Answers one request from `Scratch::build` in a guest. Usage: build.sh REQUEST
#
# The request holds `script`, `folder` (the scratch folder's path) and `before.tar` (its files).
# The answer is `after.tar` (what changed), `removed`, `errors` and, last of all, `status`.
request=$1
folder=$(<"$request/folder")

build() {
    set -e
    # Debug information names the folder, so it has the same path here as in the guest.
    mkdir "$folder"
    trap 'rm -rf "$folder"' EXIT
    cd "$folder"
    tar -xf "$request/before.tar"
    files() { find . -mindepth 1 -printf "$1\0" | sort -z; }
    files %p >"$request/names"
    files '%C@ %T@ %i %p' >"$request/versions"
    bash -o pipefail "$request/script" >/dev/null
    files %p | comm -z -13 - "$request/names" >"$request/removed"
    files '%C@ %T@ %i %p' | comm -z -23 - "$request/versions" | cut -z -d ' ' -f 4- |
        tar -cf "$request/after.tar" --no-recursion --null -T -
}

(build) 2>"$request/errors"
echo $? >"$request/status.new"
mv "$request/status.new" "$request/status"
