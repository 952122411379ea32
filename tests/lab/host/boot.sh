#!/bin/sh
# PID 1 of a test host. It builds a root of its own, because dstack installs into /usr, /etc and
# /root, and then runs Docker and sshd there.
# usage: boot.sh HOST_FOLDER ADDRESS INTERFACE ENGINE_FOLDER READ_ONLY_FOLDER...
set -eu
folder=$1 address=$2 interface=$3 engine=$4
shift 4
lab=$(dirname "$(dirname "$0")")
name=$(basename "$folder")
hostname "$name"

# The control machine plugs the cable in once this network namespace exists.
until ip link show "$interface" >/dev/null 2>&1; do sleep 0.05; done
ip link set lo up
ip address add "$address/24" dev "$interface"
ip link set "$interface" up
ip -batch "$folder/rails.ip"

mount -t tmpfs -o mode=755 none "$folder/root"
cd "$folder/root"
mkdir -p proc sys dev tmp root/.ssh run/sshd var/log var/tmp var/lib/docker opt/lab opt/truth
mkdir -p opt/engine
mkdir -p checkpoints shared .old
chmod 1777 tmp var/tmp
for tree in usr etc; do
    mkdir -p "$tree" ".layers/$tree" ".layers/$tree-work"
    mount -t overlay overlay -o "lowerdir=/$tree,upperdir=.layers/$tree,workdir=.layers/$tree-work" "$tree"
done
for alias in bin sbin lib lib64; do ln -s "usr/$alias" "$alias"; done
mount -t proc proc proc
mkdir dev/pts dev/shm
for device in null zero full random urandom tty; do
    touch "dev/$device"
    mount --bind "/dev/$device" "dev/$device"
done
mount -t devpts -o newinstance,ptmxmode=666 none dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin && ln -s fd/1 dev/stdout && ln -s fd/2 dev/stderr
# Docker passes on only real device nodes. Each of these is the null device.
(cd "$folder/sysroot" && find dev -type f ! -name null) | while read -r device; do
    mkdir -p "$(dirname "$device")"
    mknod -m 666 "$device" c 1 3
done
ln -s /run var/run
# Well under the 100 GB that dstack asks for by default. It takes memory only as it fills.
mount -t tmpfs -o size=40g none var/lib/docker
mount -t tmpfs none dev/shm
mount --bind "$folder/sysroot/sys" sys
mkdir -p sys/devices/system
mount --rbind /sys/devices/system sys/devices/system
mkdir -p sys/fs/cgroup
mount -t cgroup2 none sys/fs/cgroup
mount -o bind,ro "$lab" opt/lab
mount -o bind,ro "$engine" opt/engine
mount --bind "$folder/truth" opt/truth
mount --bind "$folder/log" var/log
mount --bind "$folder/checkpoints" checkpoints
mount --bind "$folder/../../shared" shared
for kept in "$@"; do
    mkdir -p ".$kept"
    mount -o bind,ro "$kept" ".$kept"
done

# A Docker that this machine has is no part of a test host.
rm -rf usr/bin/docker usr/local/bin/docker etc/docker
install -m 755 "$lab"/host/bin/* usr/local/bin/
for program in bin/docker sbin/dockerd bin/containerd bin/containerd-shim-runc-v2; do
    ln -sf "/opt/engine/usr/$program" usr/local/bin/
done
# Debian's real provider plays Broadcom's, so the dynamic loader really has to load it.
cp usr/lib/*/libibverbs/libbnxt_re-rdmav*.so usr/local/lib/
install -m 600 "$folder/host_key" etc/ssh/lab_host_key
install -m 600 "$folder/../../home/.ssh/id_ed25519.pub" root/.ssh/authorized_keys
rm -f etc/resolv.conf etc/hosts etc/pam.d/sudo
printf 'auth sufficient pam_permit.so\naccount sufficient pam_permit.so\nsession sufficient pam_permit.so\n' >etc/pam.d/sudo
echo 'nameserver 127.0.0.1' >etc/resolv.conf
cp "$folder/../../hosts.txt" etc/hosts
echo 'root:*:19000:0:99999:7:::' >etc/shadow

pivot_root . .old
cd /
umount -l /.old
# Docker 29 gives containers this soft limit on open files.
env -i PATH=/usr/local/bin:/usr/bin:/usr/sbin dockerd --default-ulimit "nofile=1024:$(ulimit -Hn)" \
    --iptables=false --ip6tables=false --bridge=none --ip-forward=false --ip-masq=false \
    --registry-mirror=http://10.231.0.1:5000 --insecure-registry=10.231.0.0/24 \
    --cgroup-parent=/test-hosts >/var/log/dockerd.log 2>&1 &
/usr/sbin/sshd -D -f /opt/lab/host/sshd_config -E /var/log/sshd.log &
# A shell as PID 1 reaps the orphans that a real init would.
wait
