"""Rules of RDMA that need no device and no pyverbs. Import the module for a topic."""
