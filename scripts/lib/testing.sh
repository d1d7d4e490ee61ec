# shellcheck shell=bash disable=SC2034
# Sourced by the scripts that run tests.

# shellcheck source=scripts/lib/packages.sh
source scripts/lib/packages.sh

# The tests choose their own settings.
unset "${!FARWIRE_@}"

# Debian 12's sanitizers cannot start under the wider address randomisation of newer kernels.
fixed_addresses=(setarch --addr-no-randomize)
"${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()

# need_all_that_tests_run [PACKAGE...]
need_all_that_tests_run() {
  need_packages "${build_packages[@]}" "${client_packages[@]}" "${test_packages[@]}" \
    "${middleware_packages[@]}" "${storage_packages[@]}" "$@"
  need_servers build/servers
}
