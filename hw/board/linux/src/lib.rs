//! Runs Bluebell in a Linux process, on a card that is bound to vfio-pci.
