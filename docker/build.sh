#!/usr/bin/env bash
# Builds the image with buildah, which needs no Docker engine.
#
# Usage: [BASE=IMAGE] [IMAGE=TAG] docker/build.sh [OPTION OF `buildah build`...]
#
# With no BASE, one is made with debootstrap from this machine's Debian mirror (or MIRROR), so no registry is needed
# either. That takes root.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

bootstrap() {
    local mirror container
    # shellcheck disable=SC2016  # apt expands it.
    mirror=${MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
    if [ -z "$mirror" ]; then
        echo "build.sh: apt knows no Debian mirror. Run apt-get update, or set MIRROR to one, or BASE to an image." >&2
        exit 2
    fi
    rootfs=$(mktemp --directory)
    trap 'rm -rf --one-file-system "$rootfs"' EXIT
    chmod 755 "$rootfs"
    debootstrap --variant=minbase bookworm "$rootfs" "$mirror"
    rm "$rootfs"/var/cache/apt/archives/*.deb
    # A network that needs a certificate of its own on this machine needs it in the build too.
    cp /etc/ssl/certs/ca-certificates.crt "$rootfs/usr/local/share/host-certificates.pem"
    printf '[global]\ncert = /usr/local/share/host-certificates.pem\n' > "$rootfs/etc/pip.conf"
    container=$(buildah from scratch)
    buildah add --quiet "$container" "$rootfs" /
    buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    buildah commit --quiet --rm "$container" "$1"
}

if [ -z "${BASE:-}" ]; then
    BASE=localhost/speechshards-base:bookworm
    buildah inspect --type image "$BASE" > /dev/null 2>&1 || bootstrap "$BASE"
fi
buildah build --file "$root/docker/Dockerfile" --build-arg "BASE=$BASE" --tag "${IMAGE:-speechshards}" "$@" "$root"
