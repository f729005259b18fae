//! Exports that are consistent but of any shape.

#![cfg(feature = "hwloc")]

use numapool::topology::Topology;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

#[derive(Clone, Debug)]
enum Shape {
    Cpu,
    /// A group, or a cache `levels_down` below the enclosing one.
    Holder {
        levels_down: u32,
        nodes: usize,
        devices: usize,
        children: Vec<Shape>,
    },
}

fn shapes() -> impl Strategy<Value = Shape> {
    Just(Shape::Cpu).prop_recursive(5, 24, 3, |child| {
        let parts = (0..3u32, 0..3usize, 0..2usize, prop::collection::vec(child, 0..4));
        parts.prop_map(|(levels_down, nodes, devices, children)| Shape::Holder {
            levels_down,
            nodes,
            devices,
            children,
        })
    })
}

#[derive(Default)]
struct Writer {
    cpus: u32,
    nodes: usize,
    devices: usize,
}

impl Writer {
    /// The CPUs written since `first`.
    fn cpuset(&self, first: u32) -> String {
        let word = |index: u32| {
            let bits =
                (first..self.cpus).filter(|cpu| cpu / 32 == index).map(|cpu| 1 << (cpu % 32));
            format!("{:#x}", bits.sum::<u32>())
        };
        (0..=self.cpus / 32).rev().map(word).collect::<Vec<_>>().join(",")
    }

    fn node(&mut self) -> String {
        self.nodes += 1;
        format!("<object type='NUMANode' os_index='{}' local_memory='4096'/>", self.nodes)
    }

    fn device(&mut self) -> String {
        self.devices += 1;
        let address = format!("{:x}:00:00.0", self.devices);
        format!("<object type='PCIDev' pci_busid='{address}' pci_type='0200 [1:1]'/>")
    }

    fn write(&mut self, shape: &Shape, level_above: u32) -> String {
        let first = self.cpus;
        let Shape::Holder { levels_down, nodes, devices, children } = shape else {
            self.cpus += 1;
            return format!(
                "<object type='PU' os_index='{first}' cpuset='{}'/>",
                self.cpuset(first)
            );
        };
        let level = level_above.saturating_sub(*levels_down).max(1);
        let kind = if level == level_above { "Group".to_owned() } else { format!("L{level}Cache") };
        let mut inside: String = (0..*nodes).map(|_| self.node()).collect();
        inside.extend((0..*devices).map(|_| self.device()));
        inside.extend(children.iter().map(|child| self.write(child, level)));
        let cpus = self.cpuset(first);
        format!(
            "<object type='{kind}' depth='{level}' cache_size='1' cpuset='{cpus}'>{inside}</object>"
        )
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_node_and_device_survives(first in shapes(), second in shapes(), node_on_top: bool) {
        let mut writer = Writer::default();
        let mut inside = writer.write(&first, 6) + &writer.write(&second, 6);
        if writer.cpus == 0 {
            inside += &writer.write(&Shape::Cpu, 6);
        }
        if node_on_top || writer.nodes == 0 {
            inside += &writer.node();
        }
        let machine = format!("<object type='Machine' cpuset='{}'>{inside}</object>", writer.cpuset(0));
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, format!("<topology version='2.0'>{machine}</topology>"))?;

        let topology = Topology::from_xml_file(&file)?;
        prop_assert_eq!(topology.nodes().len(), writer.nodes);
        prop_assert_eq!(topology.devices()?.len(), writer.devices);
    }
}
