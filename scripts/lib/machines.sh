# shellcheck shell=bash
# The guests' shapes, as QEMU arguments. numa-tests/src/machine.rs has the same names, but for
# roomy-nodes, on which Arm runs the tests that are written for a host.
#
# Linux numbers the nodes that have CPUs first, so those come first here and the ids agree.

# add_node CPUS MIB: the next node, with that many CPUs and that much memory. Either may be 0.
add_node() {
    local node=node,nodeid=$node_count
    if (($1)); then node+=,cpus=$cpu_count-$((cpu_count + $1 - 1)); fi
    if (($2)); then
        node+=,memdev=memory$node_count
        shape+=(-object "memory-backend-ram,id=memory$node_count,size=$2M")
    fi
    shape+=(-numa "$node")
    node_count=$((node_count + 1)) cpu_count=$((cpu_count + $1)) total_mib=$((total_mib + $2))
}

set_distance() { shape+=(-numa "dist,src=$1,dst=$2,val=$3"); }

# add_disk NAME BUS: an NVMe disk that reads as zeros and takes no room on the host.
add_disk() {
    shape+=(-blockdev "null-co,node-name=$1,size=$((4 << 30)),read-zeroes=on")
    shape+=(-device "nvme,drive=$1,serial=$1,bus=$2")
}

# Sets the array `shape`. Fails for an unknown name.
describe_machine() {
    local node_count=0 cpu_count=0 total_mib=0
    shape=()
    case $1 in
    two-nodes | cgroup-v1)
        add_node 2 1536
        add_node 2 256
        add_disk zeros pcie.0
        ;;
    many-cpus)
        add_node 32 1536
        add_node 32 512
        add_disk zeros pcie.0
        # Arm's default interrupt controller serves eight.
        [[ -z ${NUMA_GUEST_ARM:-} ]] || shape+=(-machine gic-version=3)
        ;;
    roomy-nodes)
        add_node 1 4096
        add_node 1 4096
        ;;
    odd-nodes)
        add_node 1 1024
        add_node 1 0
        add_node 1 256
        add_node 0 256
        # Neither node 1's nor node 2's nearest memory is node 0, so a lazy fallback shows.
        set_distance 0 1 30
        set_distance 0 2 30
        set_distance 0 3 40
        set_distance 1 2 12
        set_distance 1 3 25
        set_distance 2 3 17
        ;;
    flat-nodes)
        add_node 1 512
        add_node 1 256
        add_node 1 0
        add_node 1 0
        ;;
    many-nodes)
        add_node 1 512
        add_node 1 256
        while ((node_count < 70)); do add_node 0 64; done
        ;;
    pci-device)
        add_node 1 512
        add_node 1 256
        shape+=(-device "pxb-pcie,id=bridge,bus=pcie.0,bus_nr=128,numa_node=1")
        shape+=(-device "pcie-root-port,id=downlink,bus=bridge,chassis=1")
        add_disk on-node-1 downlink
        add_disk unplaced pcie.0
        ;;
    *) return 1 ;;
    esac
    shape+=(-smp "$cpu_count,sockets=$cpu_count" -m "${total_mib}M")
}
