# shellcheck shell=bash disable=SC2034
# Sourced by the scripts that need Debian packages.

# What building farwire takes, without its tests.
build_packages=(g++ cmake make ninja-build libibverbs-dev librdmacm-dev libcli11-dev libfmt-dev
  libdw-dev libexpected-dev libisal-dev libpmix-dev nlohmann-json3-dev valgrind)
# The stock programs that the demo and the tests run.
client_packages=(ibverbs-utils rdmacm-utils perftest iproute2 util-linux mount)
# The middleware that tests/clients runs. Without one of these, its tests are skipped.
middleware_packages=(pkgconf python3-pyverbs ucx-utils libucx-dev libfabric-bin openmpi-bin
  libopenmpi-dev mpich libmpich-dev libarmci-mpi-dev dapl2-utils qperf fio librpma-dev libgloo-dev
  infiniband-diags)
# The large programs of the long tests.
large_packages=(ceph-mon ceph-osd ceph-common qemu-system-x86 python3-torch iperf3)
# What configuring and running the tests takes besides.
test_packages=(libgtest-dev libgmock-dev librapidcheck-dev libbenchmark-dev python3 binutils
  libjemalloc2 nftables socat tshark)
# The storage servers that the tests start. Installing them would start them as services of the
# machine, open to its networks, so they are only unpacked, and just their libraries are installed.
server_packages=(nfs-ganesha nfs-ganesha-vfs nfs-common nfs-kernel-server rpcbind tgt open-iscsi
  libopeniscsiusr libisns0)
storage_packages=(libntirpc4.3 libnfsidmap1 libwbclient0 libdbus-1-3 libwrap0 libaio1
  libtirpc3 netbase libiscsi-dev)
lint_packages=(clang-format clang-tidy shellcheck mypy)

is_installed() {
  [[ $(dpkg-query --show --showformat=' ${db:Status-Status}' "$1" 2>/dev/null) == *' installed'* ]]
}

# Other releases and systems name some of the packages otherwise.
is_debian_12() { grep -qsx VERSION_CODENAME=bookworm /etc/os-release; }

# as_root_apt ARGUMENT...
as_root_apt() {
  local as_root=()
  if ((EUID != 0)); then as_root=(sudo); fi
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@"
}

# need_packages PACKAGE...
# Installs those that are missing, through sudo when not root. On another system it lists them
# and carries on, since their equivalents may well be there.
need_packages() {
  if ! is_debian_12; then
    echo "This needs your system's equivalents of these Debian packages: $*" >&2
    return 0
  fi

  local package missing=()
  for package; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  echo "Installing ${missing[*]}" >&2
  # One unreachable source fails the update, yet the others may have all that we need.
  as_root_apt update >&2 || true
  if ! as_root_apt install --no-install-recommends "${missing[@]}" >/dev/null; then
    echo "Packages are missing. As root, run: apt-get install ${missing[*]}" >&2
    return 1
  fi
}

# need_servers FOLDER
# Unpacks the storage servers there, unless that has been done.
need_servers() {
  local folder=$1
  need_packages "${storage_packages[@]}"
  if [[ -d $folder ]] || ! is_debian_12; then return 0; fi
  rm -rf "$folder.partial"
  mkdir -p "$folder.partial"
  (
    cd "$folder.partial" || exit
    local download=(apt-get -qq -o APT::Sandbox::User=root download "${server_packages[@]}")
    "${download[@]}" || { as_root_apt update && "${download[@]}"; } || exit
    for archive in ./*.deb; do dpkg --extract "$archive" . && rm "$archive" || exit; done
  ) >&2 && mv "$folder.partial" "$folder"
}
