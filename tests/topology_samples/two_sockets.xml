<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x00000007" complete_cpuset="0x00000007" nodeset="0x0000002b" complete_nodeset="0x0000002b">
    <object type="NUMANode" os_index="0" cpuset="0x00000007" complete_cpuset="0x00000007" nodeset="0x00000001" complete_nodeset="0x00000001" local_memory="4294967296"/>
    <object type="Package" os_index="0" cpuset="0x00000003" complete_cpuset="0x00000003" nodeset="0x00000003" complete_nodeset="0x00000003">
      <object type="NUMANode" os_index="1" cpuset="0x00000003" complete_cpuset="0x00000003" nodeset="0x00000002" complete_nodeset="0x00000002" local_memory="1073741824"/>
      <object type="L3Cache" cpuset="0x00000003" complete_cpuset="0x00000003" nodeset="0x00000003" complete_nodeset="0x00000003" cache_size="8388608" depth="3" cache_type="0">
        <object type="PU" os_index="0" cpuset="0x00000001" complete_cpuset="0x00000001" nodeset="0x00000003" complete_nodeset="0x00000003"/>
        <object type="PU" os_index="1" cpuset="0x00000002" complete_cpuset="0x00000002" nodeset="0x00000003" complete_nodeset="0x00000003"/>
      </object>
      <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[00-01]">
        <object type="PCIDev" pci_busid="0000:00:03.0" pci_type="0300 [1a03:2000] [0000:0000] 00"/>
        <object type="PCIDev" pci_busid="0000:01:00.0" pci_type="0200 [15b3:1017] [0000:0000] 00">
          <object type="OSDev" name="eth0" osdev_type="2"/>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000029" complete_nodeset="0x00000029">
      <object type="NUMANode" os_index="3" subtype="HBM" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000008" complete_nodeset="0x00000008" local_memory="536870912"/>
      <object type="NUMANode" os_index="5" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000020" complete_nodeset="0x00000020" local_memory="2147483648"/>
      <object type="PU" os_index="2" cpuset="0x00000004" complete_cpuset="0x00000004" nodeset="0x00000029" complete_nodeset="0x00000029"/>
      <object type="PCIDev" pci_busid="0000:81:00.0" pci_type="0302 [10de:20b0] [0000:0000] 00"/>
      <object type="PCIDev" pci_busid="10000:01:00.0" pci_type="0108 [144d:a808] [0000:0000] 00">
        <object type="OSDev" name="nvme0n1" osdev_type="0"/>
      </object>
    </object>
    <object type="PCIDev" pci_busid="0000:f0:00.0" pci_type="0200 [8086:1521] [0000:0000] 00">
      <object type="OSDev" name="eth1" osdev_type="2"/>
    </object>
  </object>
  <distances2 type="NUMANode" nbobjs="4" kind="5" name="NUMALatency" indexing="os">
    <indexes length="8">1 5 0 3 </indexes>
    <u64values length="48">10 21 40 23 21 10 41 13 40 41 10 42 23 13 42 10 </u64values>
  </distances2>
</topology>
