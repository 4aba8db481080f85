# deploy/build-rpm defines the macros whose names begin with guard_.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none

Name: evictguard
Version: %{guard_version}
Release: 1
Summary: Guard a Kubernetes node's networking against resource pressure
License: Apache-2.0
Packager: %{guard_maintainer}

%description
Stops the right pod before kubelet or the kernel takes out the node's
networking. It starts in report mode, in which it changes nothing.

%install
cp -a '%{guard_tree}/.' '%{buildroot}'

%post
if [ "$1" -eq 1 ] && command -v systemctl >/dev/null; then
  systemctl --quiet enable evictguard.service || true
fi
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
  # An upgrade leaves a service that was stopped as it is.
  if [ "$1" -eq 1 ]; then verb=restart; else verb=try-restart; fi
  systemctl "$verb" evictguard.service || echo "evictguard did not start; see journalctl -u evictguard" >&2
fi

%preun
if [ "$1" -eq 0 ] && command -v systemctl >/dev/null; then
  systemctl --quiet disable evictguard.service || true
fi
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
  systemctl stop evictguard.service || true
  # This leaves the state alone if a guard in a pod is using it.
  evictguard undo --purge || echo "evictguard could not restore this node; a reboot will" >&2
fi

%postun
if [ "$1" -eq 0 ]; then
  rmdir /run/evictguard /var/lib/evictguard 2>/dev/null || true
  if [ -d /run/systemd/system ]; then systemctl daemon-reload || true; fi
fi

%files
%dir /etc/evictguard
%config(noreplace) /etc/evictguard/config.yaml
/usr/bin/*
/usr/lib/systemd/system/evictguard.service
/usr/share/bash-completion/completions/evictguard
/usr/share/fish/vendor_completions.d/evictguard.fish
/usr/share/man/man1/evictguard.1.gz
/usr/share/zsh/site-functions/_evictguard
%dir /usr/share/doc/evictguard
%license /usr/share/doc/evictguard/copyright
