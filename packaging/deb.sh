#!/bin/sh
# usage: packaging/deb.sh BUILD VERSION FOLDER, in the checkout. It needs no root.
set -eu
build=$1 version=$2 folder=$3
command -v dpkg-shlibdeps >/dev/null || {
	echo "The package needs dpkg-shlibdeps. On Debian, run: apt-get install dpkg-dev" >&2
	exit 1
}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/tasktrail
umask 022

packaging/install.sh install "$build" /usr "$root"
rm "$root/usr/share/tasktrail/installed-files"
strip "$root"/usr/bin/*
gzip -9n "$root"/usr/share/man/man1/*

mkdir "$root/DEBIAN"
install -m 755 packaging/debian/p* "$root/DEBIAN"
(cd "$root" && find usr -type f -exec md5sum {} + | sort -k 2 >DEBIAN/md5sums)

cp packaging/debian/control "$work/debian"
cat >"$work/debian/changelog" <<END
tasktrail ($version) stable; urgency=medium

  * Release $version.

 -- $(sed -n 's/^Maintainer: //p' packaging/debian/control)  $(date -R)
END
(cd "$work" && dpkg-shlibdeps debian/tasktrail/usr/bin/* && dpkg-gencontrol -Pdebian/tasktrail)

mkdir -p "$folder"
package=$folder/tasktrail_${version}_$(dpkg --print-architecture).deb
dpkg-deb --root-owner-group -Zgzip --build "$root" "$package" >/dev/null
echo "$package"
