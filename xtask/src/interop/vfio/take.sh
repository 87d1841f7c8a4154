driver=${RDMA_DRIVER##* }

# Linux's driver gets the card first, as it does when a machine boots.
has "$CARD is bound to $driver" bluebell unbind "$CARD"
rdma-up
has "is bound to $driver: run" as-user bluebell list
refuses "is bound to $driver: run" as-user bluebell serve "$CARD"
refuses "eth0 is up and has the address $ADDRESS" bluebell bind "$CARD"

ip link set eth0 down
refuses "only root" as-user bluebell bind "$CARD"
has "$CARD is bound to vfio-pci" bluebell bind "$CARD"
refuses "this user may not open /dev/vfio/" as-user bluebell serve
has "$CARD is bound to vfio-pci" bluebell bind "$CARD" --user user
chmod 600 /dev/vfio/vfio
has "sudo chmod 666 /dev/vfio/vfio" as-user bluebell list
chmod 666 /dev/vfio/vfio

# A bind that was cut short leaves the card with no driver. The next must not forget the first's note.
echo "$CARD" >/sys/bus/pci/drivers/vfio-pci/unbind
has "$CARD is bound to vfio-pci" bluebell bind "$CARD" --user user
refuses "this process may lock 8 MiB: raise the limit" env MEMLOCK=8192 as-user bluebell serve
