has "$CARD is bound to ${RDMA_DRIVER##* }" bluebell unbind "$CARD"
has "(null)" cat "/sys/bus/pci/devices/$CARD/driver_override"
rdma-up
