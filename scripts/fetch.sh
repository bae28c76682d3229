# shellcheck shell=bash
# Gets what ./dev needs from outside. Sourced from the clone's root.

micromamba_url=https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-linux-64
micromamba_sha256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3

# Fashion-MNIST is by Zalando Research, under the MIT licence. Debian compresses the files anew, so the checksums are
# of their contents.
fashion_url=http://fashion-mnist.s3-website.eu-central-1.amazonaws.com
declare -A fashion_sha256=(
  ["train-images-idx3-ubyte.gz"]=c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888
  ["train-labels-idx1-ubyte.gz"]=bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9
  ["t10k-images-idx3-ubyte.gz"]=5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b
  ["t10k-labels-idx1-ubyte.gz"]=0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34
)

fail() {
  echo "dev: $*" >&2
  exit 1
}

download() { # URL FILE
  if command -v curl >/dev/null; then
    curl --fail --silent --show-error --location --retry 3 --output "$2" "$1"
  else
    wget --quiet --output-document "$2" "$1"
  fi || fail "cannot download $1"
}

check_sha256() { # EXPECTED NAME, with the bytes on standard input
  local actual
  actual=$(sha256sum | cut -d ' ' -f 1)
  [[ $actual == "$1" ]] || fail "$2 has the checksum $actual, but should have $1"
}

# Prints the path of micromamba, mamba or conda, fetching the first if there is none.
find_conda() {
  local tool=$PWD/.cache/micromamba name
  for name in micromamba mamba conda; do
    type -P "$name" && return
  done
  if [[ ! -x $tool ]]; then
    echo "dev: fetching micromamba" >&2
    mkdir -p .cache
    download "$micromamba_url" "$tool.part"
    check_sha256 "$micromamba_sha256" "$micromamba_url" <"$tool.part"
    chmod +x "$tool.part"
    mv "$tool.part" "$tool"
  fi
  echo "$tool"
}

install_environment() { # FILE PREFIX
  local tool
  cmp -s "$1" "$2/installed.yml" && return
  [[ $(uname -sm) == "Linux x86_64" ]] || fail "Weft builds on Linux for x86-64, and this is $(uname -sm)"
  tool=$(find_conda) || exit
  echo "dev: installing $1" >&2
  # What is not a conda environment here, such as a file of settings named .env, is someone else's.
  [[ ! -e $2 || -d $2/conda-meta ]] || fail "$2 is in the way; move it"
  rm -rf "$2"
  "$tool" env create --yes --quiet --prefix "$2" --file "$1" >&2 || fail "cannot install $1"
  cp "$1" "$2/installed.yml"
}

# Unpacks Debian's packages into a folder. It keeps package lists of its own there, so that it needs no root.
unpack_debian_packages() ( # FOLDER NAME...
  command -v apt-get >/dev/null && mkdir -p "$1/lists/partial" && cd "$1" || exit
  apt=(apt-get -qq -o "Dir::State::Lists=$PWD/lists" -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" download "${@:2}" || exit
  for package in *.deb; do dpkg-deb --extract "$package" . || exit; done
)

# A Docker engine for the Compose test, which starts it privately. Only root can, so for others this does nothing.
fetch_docker() { # FOLDER
  [[ -e $1/compose/installed.yml || $(id -u) != 0 ]] && return
  echo "dev: fetching a Docker engine for the tests" >&2
  unpack_debian_packages "$1/engine" docker.io containerd runc || return 0
  install_environment tests/compose_client.yml "$1/compose"
}

fetch_fashion_mnist() { # FOLDER
  [[ -d $1 ]] && return
  local staging=$1.part name
  local files=$staging/usr/share/datasets/fashion-mnist
  echo "dev: fetching Fashion-MNIST" >&2
  rm -rf "$staging"
  if ! unpack_debian_packages "$staging" dataset-fashion-mnist 2>/dev/null; then
    mkdir -p "$files"
    for name in "${!fashion_sha256[@]}"; do download "$fashion_url/$name" "$files/$name"; done
  fi
  for name in "${!fashion_sha256[@]}"; do
    check_sha256 "${fashion_sha256[$name]}" "$name" < <(gzip -dc "$files/$name")
  done
  mv "$files" "$1"
  rm -rf "$staging"
}
