# Sourced by `run` and `test`: moves to the project's folder, and puts uv on the PATH.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
export PATH="$PATH:$PWD/.tools/bin"

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }

# On Debian and Ubuntu, install whichever of the named packages are missing.
install_packages() {
    command -v apt-get >/dev/null || return 0
    local package missing=()
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q "ok installed" || missing+=("$package")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "Installing these system packages with apt-get: ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >/dev/null
}

QT_LIBRARIES=(
    libgl1 libgl1-mesa-dri libglx-mesa0 libegl1 libxkbcommon-x11-0 libxcb-cursor0 libxcb-icccm4
    libxcb-image0 libxcb-keysyms1 libxcb-randr0 libxcb-render-util0 libxcb-shape0 libxcb-xinerama0
    libdbus-1-3 libfontconfig1 fonts-dejavu-core
)
# pyjpegls, a DICOM decoder, has no build for this Python and is compiled.
command -v c++ >/dev/null || install_packages g++

has_display() { [ "$(uname)" != Linux ] || [ -n "${DISPLAY:-}${WAYLAND_DISPLAY:-}" ]; }

if ! command -v uv >/dev/null; then
    echo "Installing uv into $PWD/.tools"
    python3 -c "import ensurepip" 2>/dev/null || install_packages python3-venv
    python3 -m venv .tools
    .tools/bin/python -m pip install --quiet uv
fi
