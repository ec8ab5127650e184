#!/bin/sh
# Installs a release of Palisade, once its signature and checksum hold.
set -eu
umask 022

usage='usage: install.sh --from URL|FOLDER --key PUBLIC_KEY_FILE [--prefix FOLDER] [--fleet]'

# The statuses are those of `palisade`: 2 does not verify, 6 is bad input, 7 lacks something.
fail() {
    printf 'install.sh: %s\n' "$2" >&2
    exit "$1"
}

read_arguments() {
    from='' key='' package=palisade prefix=/usr/local
    [ "$(id -u)" = 0 ] || prefix=$HOME/.local
    while [ $# -gt 0 ]; do
        case $1:${2:+given} in
        --from:given) from=${2%/} && shift ;;
        --key:given) key=$2 && shift ;;
        --prefix:given) prefix=$(realpath -m -- "$2") && shift ;;
        --fleet:*) package=palisade-fleet ;;
        --help:*) echo "$usage" && exit ;;
        *) fail 6 "$usage" ;;
        esac
        shift
    done
    if [ -z "$from" ] || [ -z "$key" ]; then fail 6 "$usage"; fi
    [ -r "$key" ] || fail 6 "cannot read the key file $key"
}

# Into a private folder, so that what is checked is what is installed.
get() {
    case $from in
    http://* | https://*) curl --fail --silent --show-error --location "$from/$1" ;;
    *) cat -- "$from/$1" ;;
    esac >"$work/$1" || fail 7 "cannot get $from/$1"
}

get_checksums() {
    command -v ssh-keygen >/dev/null || fail 7 "ssh-keygen is needed to check the signature"
    get SHA256SUMS
    get SHA256SUMS.sig
    sed 's/^/palisade /' <"$key" >"$work/signers"
    ssh-keygen -q -Y verify -n palisade-release -I palisade -f "$work/signers" \
        -s "$work/SHA256SUMS.sig" <"$work/SHA256SUMS" ||
        fail 2 "SHA256SUMS was changed, or $key did not sign it. Nothing was installed."
}

get_tarball() {
    line=$(grep -Ex "[0-9a-f]{64}  $package-[0-9.]+-linux-$(uname -m)\.tar\.gz" "$work/SHA256SUMS") ||
        fail 7 "this release has no $package for $(uname -m)"
    tarball=${line##* }
    get "$tarball"
    [ "$(cd "$work" && sha256sum "$tarball")" = "$line" ] ||
        fail 2 "$tarball does not match its signed checksum. Nothing was installed."
}

# By renaming, because a hook may start at any moment and must find a whole program.
put_in_place() {
    tar -xzf "$work/$tarball" -C "$work"
    cd "$work/${tarball%.tar.gz}"
    list=share/doc/$package/installed-files
    : >"$list"
    find bin share -type f | sort >"$work/names"
    while read -r name; do printf '%s\n' "$prefix/$name"; done <"$work/names" >"$list"
    find bin share -type d | while read -r name; do mkdir -p "$prefix/$name"; done
    while read -r name; do
        cp "$name" "$prefix/$name.new"
        mv -f "$prefix/$name.new" "$prefix/$name"
    done <"$work/names"
}

read_arguments "$@"
[ "$(uname -s)" = Linux ] || fail 7 "Palisade runs only on Linux"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
get_checksums
get_tarball
put_in_place

echo "Installed ${tarball%-linux-*} in $prefix."
case :$PATH: in
*:"$prefix/bin":*) ;;
*) echo "Add $prefix/bin to your PATH." ;;
esac
