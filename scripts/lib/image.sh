# shellcheck shell=bash
# Builds the Dockerfile with no network, from base images that are made of this machine's files.
# Each build_image_* takes an empty folder, and leaves localhost/towline:v1 there as towline.tar.

MAX_IMAGE_BYTES=40000000
CA_ROOTS=/etc/ssl/certs/ca-certificates.crt

# Its mounts and its network end with each call.
buildah_in() {
  unshare --net --mount buildah --root "$1/storage" --runroot "$1/run" --storage-driver overlay "${@:2}"
}

# WORK NAME [LINE...]: WORK/NAME/root becomes localhost/NAME:test, with these Dockerfile lines.
base_image() {
  printf '%s\n' 'FROM scratch' 'COPY root /' "${@:3}" >"$1/$2/Dockerfile"
  buildah_in "$1" bud --quiet --isolation chroot --tag "localhost/$2:test" "$1/$2" >/dev/null
  rm -rf "${1:?}/$2"
}

build_image() {
  local work=$1
  buildah_in "$work" bud --pull-never --isolation chroot --tag localhost/towline:v1 "${@:2}" . >&2
  buildah_in "$work" push --quiet localhost/towline:v1 "docker-archive:$work/towline.tar:localhost/towline:v1"
}

build_image_around_debug_binary() {
  local work=$1
  # With tokio's feature as in the tests, only the binary's own crate is compiled again. The result goes to a folder of
  # its own, so that it does not replace the binary that other tests are running.
  CARGO_BUILD_BUILD_DIR=$(target_dir) cargo rustc --locked --package towline --bin towline --features tokio/test-util \
    --target-dir "$work/target" -- -C target-feature=+crt-static -C strip=symbols
  install -D "$work/target/debug/towline" "$work/ready/root/towline"
  install -D --mode 644 "$CA_ROOTS" "$work/ready/root$CA_ROOTS"
  base_image "$work" ready
  build_image "$work" --quiet --build-arg BUILDER=localhost/ready:test --build-arg BINARY=localhost/ready:test
}

build_image_from_source() {
  local work=$1 files=$1/builder/root sysroot bytes
  sysroot=$(rustc --print sysroot)
  mkdir -p "$files"/{rust,cargo,tmp,usr/{bin,sbin,lib,lib64}}
  ln -s usr/bin usr/sbin usr/lib usr/lib64 "$files"
  cp -a "$sysroot"/{bin,lib} "$files/rust"
  apt-cache depends --recurse --installed --important gcc libc6-dev dash coreutils | grep '^[a-z]' |
    xargs dpkg --listfiles 2>/dev/null | grep -E '^/(usr/)?(bin|lib|include)' | sed -E 's,^/(usr/)?,usr/,' | sort -u |
    tar --create --directory / --no-recursion --ignore-failed-read --files-from - 2>/dev/null |
    tar --extract --directory "$files" || true
  ln -sf gcc "$files/usr/bin/cc"
  ln -sf dash "$files/usr/bin/sh"
  install -D --mode 644 "$CA_ROOTS" "$files$CA_ROOTS"
  cargo vendor --locked --quiet --respect-source-config "$files/vendor"
  printf '%s\n' '[source.crates-io]' 'replace-with = "vendored"' '[source.vendored]' 'directory = "/vendor"' >"$files/cargo/config.toml"
  base_image "$work" builder 'ENV PATH=/rust/bin:/usr/bin CARGO_HOME=/cargo LD_LIBRARY_PATH=/rust/lib'
  # buildah 1.28 does not look at an argument's default when it decides which stages are used.
  build_image "$work" --build-arg BUILDER=localhost/builder:test --build-arg BINARY=compiled
  # The archive's layers are not compressed.
  bytes=$(stat --format %s "$work/towline.tar")
  say "the image is $bytes bytes unpacked"
  ((bytes <= MAX_IMAGE_BYTES)) || die "that is more than $MAX_IMAGE_BYTES"
}
