# Sourced by the other scripts. It goes to the project's root, activates .venv, and defines `install_t0x`.
cd "$(dirname "$0")/.."
[ -d .venv ] || "${PYTHON:-python3}" -m venv .venv
. .venv/bin/activate

# Installs t0x, with the extra that is named, if any. A copy of setup.py marks each install as up to date.
install_t0x() {
    marker=".venv/installed-${1:+$1-}setup.py"
    if ! cmp -s setup.py "$marker"; then
        echo "Installing t0x${1:+ and its $1 tools} in .venv; this takes a few minutes." >&2
        python -m pip install --quiet --editable ".${1:+[$1]}"
        cp setup.py "$marker"
        cp setup.py .venv/installed-setup.py # An install with an extra covers the plain one.
    fi
}
