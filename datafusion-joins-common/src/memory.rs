//! How much memory queries may use when nobody has said.

use std::path::Path;
use std::sync::LazyLock;

use sysinfo::{MemoryRefreshKind, RefreshKind, System};

/// 80% of what this process may use: the least of the machine's memory, the limits of its control
/// groups, and its address space. It is found once.
pub fn default_memory_limit() -> usize {
    static LIMIT: LazyLock<u64> = LazyLock::new(|| {
        let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
        let machine = Some(System::new_with_specifics(ram).total_memory()).filter(|&it| it > 0);
        let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let group = control_group_limit(Path::new("/sys/fs/cgroup"), &groups);
        let limits = [machine, group, address_space()].into_iter().flatten();
        limits.min().unwrap_or(u64::MAX) / 5 * 4
    });
    usize::try_from(*LIMIT).unwrap_or(usize::MAX)
}

#[cfg(unix)]
fn address_space() -> Option<u64> {
    rlimit::Resource::AS.get().ok().map(|(soft, _)| soft)
}

#[cfg(not(unix))]
fn address_space() -> Option<u64> {
    None
}

/// The least limit of the `groups` in `/proc/self/cgroup` and of their ancestors. `sysinfo` reads only
/// the root's, which misses a systemd unit or a Slurm job.
fn control_group_limit(mount: &Path, groups: &str) -> Option<u64> {
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => (mount.to_owned(), "memory.max"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group| std::fs::read_to_string(root.join(group).join(file)).ok();
        let limits = Path::new(group).ancestors().filter_map(read);
        limits.filter_map(|limit| limit.trim().parse().ok()).min()
    };
    groups.lines().filter_map(limit_of).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_limit_on_the_way_to_the_root_counts() {
        let mount = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("slice/memory.max", "500\n"),
            ("slice/job/memory.max", "max\n"),
            ("memory/memory.limit_in_bytes", "700\n"),
        ] {
            let file = mount.path().join(file);
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, limit).unwrap();
        }
        let limit = |groups| control_group_limit(mount.path(), groups);
        assert_eq!(limit("0::/slice/job\n"), Some(500));
        // A container of version 1 has its own group mounted as the root.
        assert_eq!(
            limit("5:cpu:/slice\n4:memory:/docker/1f\n0::/\n"),
            Some(700)
        );
        assert_eq!(limit("0::/\n"), None);
    }
}
