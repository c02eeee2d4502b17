#!/bin/bash
# Install Debian's TORCS, and add the scr_server driver that TORCS-v0 talks to.
#
# Run it as root on Debian 12 for x86-64. The driver is under the GPL, and is built from a fork of TORCS.
#
# An unchanged driver takes commands from any machine, with no password. To run such a one safely, give it a
# network of its own: unshare -rn sh -c 'ip link set lo up && python train.py'
set -euo pipefail
lib=/usr/lib/x86_64-linux-gnu/torcs
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

apt-get install torcs libplib-dev g++ git
git clone https://github.com/fmirus/torcs-1.3.7 "$folder"
cd "$folder/src"
git checkout --quiet 8134c27 # The commit that was tested.

server=drivers/scr_server/scr_server.cpp
# Remove what only the fork's own game has, so that the driver fits Debian's.
sed -i '/int *fakeDammage;/d' interfaces/car.h
sed -i -e 's/_fakeDammage/_dammage/; s/car->RESTART=1;//; s/getVersion()/"2013"/g' \
    -e 's/getNoisy()/false/; s/getDamageLimit()/true/' $server
# Wait up to 2,000 s for each action. By default the server goes on after 10 ms with the previous one, and
# would drop steps while a graph compiles.
sed -i 's/getTimeout()/2000000000/' $server
# Listen on loopback only.
sed -i 's/INADDR_ANY/INADDR_LOOPBACK/' $server

ln -s math libs/tmath
g++ -shared -fPIC -O2 -w -Iinterfaces -Ilibs -Ilibs/tgf -Ilibs/math -Ilibs/robottools -Ilinux \
    drivers/scr_server/*.cpp -L$lib/lib -lrobottools -o scr_server.so
install -D -t $lib/drivers/scr_server scr_server.so
install -D -t /usr/share/games/torcs/drivers/scr_server -m 644 drivers/scr_server/scr_server.xml
