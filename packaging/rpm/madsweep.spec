# Packs the tree that packaging/rpm/build has made.
%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w6.xzdio

Name: madsweep
Version: %{madsweep_version}
Release: 1
Summary: InfiniBand and Omni-Path port counter agent
License: MIT OR Apache-2.0
Requires(pre): shadow-utils
Recommends: ca-certificates
Recommends: rdma-core
Suggests: libibverbs

%description
madsweep reads the counters of every port of a fabric at an interval, keeps
their history as Parquet, exports them to OpenTelemetry and Prometheus, and
names bad cables, slow links and the roots of congestion.

%install
mkdir -p %{buildroot}/var/lib/madsweep
cp -a %{tree}/. %{buildroot}

%pre
getent group madsweep >/dev/null || groupadd --system madsweep
getent passwd madsweep >/dev/null ||
    useradd --system --gid madsweep --home-dir /var/lib/madsweep --no-create-home \
        --shell /sbin/nologin --comment "madsweep agent" madsweep

%post
# The service is neither enabled nor started here: sending to a fabric is the operator's decision.
if [ -S /run/udev/control ]; then
    udevadm control --reload || true
    udevadm trigger --subsystem-match=infiniband_mad || true
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
    systemctl try-restart madsweep.service 'madsweep@*.service' || true
fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl stop madsweep.service 'madsweep@*.service' || true
fi

%postun
# The history stays, since it cannot be collected again, and so does the user who owns it.
if [ "$1" = 0 ]; then
    rm -f /etc/systemd/system/*.wants/madsweep.service /etc/systemd/system/*.wants/madsweep@*.service
    rm -f /var/lib/madsweep/token /var/lib/madsweep/read-token
fi
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || true
fi

%files
/usr/bin/madsweep
# The config may hold the M_Key.
%dir %attr(0750, root, madsweep) /etc/madsweep
%config(noreplace) /etc/madsweep/madsweep.toml
%config(noreplace) /etc/modules-load.d/madsweep.conf
%dir %attr(0755, madsweep, madsweep) /var/lib/madsweep
/usr/lib/systemd/system/*.service
/usr/lib/sysusers.d/madsweep.conf
/usr/lib/udev/rules.d/90-madsweep.rules
/usr/share/bash-completion/completions/madsweep
/usr/share/fish/vendor_completions.d/madsweep.fish
/usr/share/zsh/site-functions/_madsweep
/usr/share/madsweep
/usr/share/man/man1/*
%doc /usr/share/doc/madsweep
%license /usr/share/licenses/madsweep
