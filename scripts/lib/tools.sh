# shellcheck shell=bash
# Finds or installs the programs that the scripts need, without root. Source it, then call `need PROGRAM...`.
#
# Each program comes from the first of: PATH or the cache, if its version fits; conda-forge; Debian's archive;
# its makers' release, checked against the checksum that they publish.

KUBERNETES_VERSION=1.34.3
# The oldest supported version, and the last one without today's aggregated discovery.
# shellcheck disable=SC2034 # scripts/test reads it.
OLD_KUBERNETES_VERSIONS=(1.25.3 1.29.4)
HELM_VERSION=4.2.0
HELM3_VERSION=3.19.0
ETCD_CONDA_VERSION=3.4.16
ETCD_RELEASE_VERSION=3.5.21 # 3.4 has no supported arm64 release
GRPCURL_VERSION=1.9.3
REGISTRY_VERSION=2.8.3
COSIGN_VERSION=3.0.4

TOOLS="${TOWLINE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/towline}"

say() { printf '%s\n' "$*" >&2; }
die() {
  say "error: $*"
  exit 1
}

# Whether FILE is PROGRAM in a version that the tests are written for.
fits() {
  local program=$1 file=$2
  [[ -x $file ]] || return 1
  case $program in
    helm) [[ $("$file" version --short) =~ ^v$HELM_VERSION($|\+) ]] ;;
    helm3) [[ $("$file" version --short) == "v${HELM3_VERSION%.*}."* ]] ;;
    kubectl) [[ $("$file" version --client) == *" v${KUBERNETES_VERSION%.*}."* ]] ;;
    kube-* | kubelet) [[ $("$file" --version) == *" v${KUBERNETES_VERSION%.*}."* ]] ;;
    cosign) [[ $("$file" version) == *"${COSIGN_VERSION%.*}."* ]] ;;
    etcd) [[ $("$file" --version) =~ Version:\ 3\.(4\.(1[6-9]|[2-9][0-9])|[56]\.) ]] ;;
  esac 2>/dev/null
}

conda_package() {
  case $1 in
    helm) echo "kubernetes-helm=$HELM_VERSION" ;;
    helm3) echo "kubernetes-helm=$HELM3_VERSION" ;;
    kubectl) echo "kubernetes-client=$KUBERNETES_VERSION" ;;
    kube-* | kubelet) echo "kubernetes-server=$KUBERNETES_VERSION" ;;
    etcd) echo "etcd=$ETCD_CONDA_VERSION" ;;
    grpcurl) echo "grpcurl=$GRPCURL_VERSION" ;;
    cosign) echo "cosign=$COSIGN_VERSION" ;;
    initdb) echo postgresql=16 ;;
    nginx) echo nginx=1.31.1 ;;
    weed) echo seaweedfs=4.18 ;;
    deno) echo deno=2.8.0 ;;
    buf) echo buf=1.66.0 ;;
    cargo-deny) echo cargo-deny=0.19.0 ;;
    shellcheck) echo shellcheck=0.11.0 ;;
    *) return 1 ;;
  esac
}

# The from_* functions print the path of what they installed.
from_conda() {
  local program=$1 name=${1/helm3/helm} package manager prefix
  package=$(conda_package "$program") || return 1
  manager=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  prefix="$TOOLS/conda/${package/=/-}"
  # Root's tests run PostgreSQL as `nobody`, who cannot read root's home.
  if [[ $program == initdb ]] && ((EUID == 0)); then prefix="/opt/towline-${package/=/-}"; fi
  if ! fits "$program" "$prefix/bin/$name"; then
    say "installing $package from conda-forge"
    rm -rf "$prefix"
    "$manager" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$package" >&2 || return 1
  fi
  # The one in bin is a script, which does not work through a link.
  if [[ $program == nginx ]]; then echo "$prefix/sbin/$name"; else echo "$prefix/bin/$name"; fi
}

# Unpacks the package into the cache, with package lists of its own, so the system is left alone.
from_debian() {
  local program=$1 prefix="$TOOLS/debian/$1"
  [[ $program == docker-registry || $program == pgbouncer ]] && command -v apt-get >/dev/null || return 1
  say "unpacking $program from the distribution's archive"
  rm -rf "$prefix"
  mkdir -p "$prefix/lists/partial" "$prefix/cache/archives/partial"
  local options=(-qq -o "Dir::State::Lists=$prefix/lists" -o "Dir::Cache=$prefix/cache" -o "APT::Sandbox::User=$(id -un)")
  apt-get "${options[@]}" update >&2 || true
  # PgBouncer needs two libraries that a machine may lack. Their packages' names vary between releases.
  local libraries package
  mapfile -t libraries < <(apt-cache "${options[@]:1}" depends "$program" | awk '$1 == "Depends:" && $2 ~ /^lib(c-?ares|event)/ { print $2 }')
  (cd "$prefix" && apt-get "${options[@]}" download "$program" "${libraries[@]}") >&2 || return 1
  for package in "$prefix"/*.deb; do dpkg-deb --extract "$package" "$prefix/root" >&2 || return 1; done
  rm -rf "$prefix/lists" "$prefix/cache"
  if [[ $program == pgbouncer ]]; then
    printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' \
      "$(echo "$prefix"/root/usr/lib/*-linux-*)" "$prefix/root/usr/sbin/$program" >"$prefix/$program"
    chmod +x "$prefix/$program"
    echo "$prefix/$program"
  else
    echo "$prefix/root/usr/bin/$program"
  fi
}

from_release() {
  local program=$1 arch url sums member="" prefix="$TOOLS/release/$1"
  case $(uname -m) in
    x86_64) arch=amd64 ;;
    aarch64) arch=arm64 ;;
    *) return 1 ;;
  esac
  case $program in
    kube*)
      url="https://dl.k8s.io/release/v$KUBERNETES_VERSION/bin/linux/$arch/$program"
      sums="$url.sha256"
      ;;
    helm*)
      url="https://get.helm.sh/helm-v$HELM_VERSION-linux-$arch.tar.gz"
      [[ $program == helm ]] || url=${url/$HELM_VERSION/$HELM3_VERSION}
      sums="$url.sha256sum" member="linux-$arch/helm"
      ;;
    etcd)
      url="https://github.com/etcd-io/etcd/releases/download/v$ETCD_RELEASE_VERSION/etcd-v$ETCD_RELEASE_VERSION-linux-$arch.tar.gz"
      sums="${url%/*}/SHA256SUMS" member="etcd-v$ETCD_RELEASE_VERSION-linux-$arch/etcd"
      ;;
    grpcurl)
      url="https://github.com/fullstorydev/grpcurl/releases/download/v$GRPCURL_VERSION/grpcurl_${GRPCURL_VERSION}_linux_${arch/amd64/x86_64}.tar.gz"
      sums="${url%/*}/grpcurl_${GRPCURL_VERSION}_checksums.txt" member=grpcurl
      ;;
    cosign)
      url="https://github.com/sigstore/cosign/releases/download/v$COSIGN_VERSION/cosign-linux-$arch"
      sums="${url%/*}/cosign_checksums.txt"
      ;;
    docker-registry)
      url="https://github.com/distribution/distribution/releases/download/v$REGISTRY_VERSION/registry_${REGISTRY_VERSION}_linux_$arch.tar.gz"
      sums="$url.sha256" member=registry
      ;;
    *) return 1 ;;
  esac
  say "downloading $url"
  rm -rf "$prefix"
  mkdir -p "$prefix"
  download "$url" "$prefix/download" && download "$sums" "$prefix/sums" || return 1
  local actual
  actual=$(sha256sum <"$prefix/download")
  grep -qi "^${actual%% *}" "$prefix/sums" || {
    say "$url does not have the checksum in $sums"
    return 1
  }
  if [[ -n $member ]]; then
    tar -xzOf "$prefix/download" "$member" >"$prefix/$program" && rm "$prefix/download" || return 1
  else
    mv "$prefix/download" "$prefix/$program"
  fi
  chmod +x "$prefix/$program"
  echo "$prefix/$program"
}

download() {
  if command -v curl >/dev/null; then
    curl --fail --silent --show-error --location --retry 2 --output "$2" "$1"
  else
    wget --quiet --output-document "$2" "$1"
  fi
}

# Puts each PROGRAM on PATH.
need() {
  local program source file
  mkdir -p "$TOOLS/bin"
  [[ $PATH == "$TOOLS/bin:"* ]] || export PATH="$TOOLS/bin:$PATH"
  for program in "$@"; do
    fits "$program" "$TOOLS/bin/$program" && continue
    rm -f "$TOOLS/bin/$program"
    hash -r
    fits "$program" "$(command -v "$program")" && continue
    for source in from_conda from_debian from_release; do
      if file=$("$source" "$program") && fits "$program" "$file"; then
        ln -sf "$file" "$TOOLS/bin/$program"
        continue 2
      fi
    done
    die "cannot get $program; put it on PATH, or install micromamba and try again"
  done
}

# Prints a folder with the control plane of another VERSION of Kubernetes, for TOWLINE_CONTROL_PLANE.
# The current version must be on PATH already.
control_plane_folder() {
  local TOOLS="$TOOLS/kubernetes-$1" KUBERNETES_VERSION=$1 PATH=$PATH
  need kube-apiserver kube-controller-manager
  echo "$TOOLS/bin"
}

# A browser needs too many libraries to be unpacked into the cache, so root gets the distribution's packages.
need_browser() {
  command -v chromedriver >/dev/null && return
  if ((EUID != 0)) || ! command -v apt-get >/dev/null; then
    die "the web page's tests need Chromium and chromedriver on PATH; Debian has them as chromium and chromium-driver"
  fi
  say "installing chromium and chromium-driver"
  apt-get -qq update || true
  DEBIAN_FRONTEND=noninteractive apt-get -qq install --yes --no-install-recommends chromium chromium-driver fonts-dejavu-core >/dev/null
}

# Cargo's build folder, wherever it is configured to be.
target_dir() {
  cargo metadata --no-deps --format-version 1 | sed 's/.*"target_directory":"\([^"]*\)".*/\1/'
}

# Everything here talks to loopback, which a machine's proxy could not reach.
bypass_proxies() {
  export NO_PROXY="127.0.0.0/8,127.0.0.1,localhost${NO_PROXY:+,$NO_PROXY}"
  export no_proxy=$NO_PROXY
}
