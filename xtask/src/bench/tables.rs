//! The measurements as Markdown tables, which also line up on a terminal.

use super::{CONNECTX, RAW, REGION, Row, SAFE, TARGET};
use crate::arch::Arch;

/// The peer's hand-written loop, for mlx5 only. It and its fenced twin are not rdma-core.
const FLOOR: &str = "floor";

/// One workload on one family, by everyone who ran it.
pub(super) struct Comparison<'a> {
    pub(super) safe: &'a Row,
    rows: &'a [Row],
}

impl<'a> Comparison<'a> {
    pub(super) fn all(rows: &'a [Row]) -> impl Iterator<Item = Self> {
        let is_standard = |row: &&Row| row.api == SAFE && !row.workload.contains('/');
        rows.iter()
            .filter(is_standard)
            .map(move |safe| Self { safe, rows })
    }

    pub(super) fn name(&self) -> String {
        format!("{} {}", self.safe.provider, self.safe.workload)
    }

    fn of_provider(&self) -> impl Iterator<Item = &'a Row> {
        self.rows
            .iter()
            .filter(|row| row.provider == self.safe.provider)
    }

    fn rivals(&self) -> impl Iterator<Item = &'a Row> {
        self.of_provider()
            .filter(|row| row.workload == self.safe.workload)
    }

    fn by(&self, api: &str) -> Option<&'a Row> {
        self.rivals().find(|row| row.api == api)
    }

    pub(super) fn floor(&self) -> Option<&'a Row> {
        self.by(FLOOR)
    }

    /// The least figure of any of rdma-core's APIs.
    pub(super) fn best(&self, figure: impl Fn(&Row) -> Option<f64>) -> Option<f64> {
        let is_library = |row: &&Row| !row.api.starts_with(SAFE) && !row.api.starts_with(FLOOR);
        self.rivals()
            .filter(is_library)
            .filter_map(figure)
            .min_by(f64::total_cmp)
    }

    /// Our rows whose variant starts with `key`, each with the variant.
    fn variants(&self, key: &str) -> Vec<(&'a str, &'a Row)> {
        let variant = |row: &'a Row| {
            let (workload, variant) = row.workload.split_once('/')?;
            (workload == self.safe.workload && variant.starts_with(key)).then_some((variant, row))
        };
        self.of_provider().filter_map(variant).collect()
    }
}

pub(super) fn cell(figure: Option<f64>, decimals: usize, unit: &str) -> String {
    figure.map_or(String::new(), |figure| format!("{figure:.decimals$}{unit}"))
}

pub(super) fn comparison(rows: &[Row]) -> String {
    let lines = Comparison::all(rows).map(|row| {
        let (ours, time) = (row.safe.instructions, row.safe.nanoseconds);
        let floor = row.floor().map(|floor| floor.instructions);
        let (best, best_time) = (
            row.best(|row| Some(row.instructions)),
            row.best(|row| row.nanoseconds),
        );
        vec![
            row.name(),
            cell(Some(ours), 1, ""),
            cell(row.by(RAW).map(|raw| raw.instructions), 1, ""),
            cell(floor, 1, ""),
            cell(floor.map(|floor| ours / floor), 2, "x"),
            cell(best, 1, ""),
            cell(best.map(|best| 100.0 * ours / best), 0, "%"),
            cell(time, 2, ""),
            cell(row.floor().and_then(|floor| floor.nanoseconds), 2, ""),
            cell(best_time, 2, ""),
            cell(best_time.zip(time).map(|(best, time)| best / time), 1, "x"),
        ]
    });
    let titles =
        "Workload,Safe,Raw,C floor,Safe/floor,rdma-core,Share,Safe ns,Floor ns,rdma-core ns,Faster";
    markdown(titles, lines)
}

/// The other ways to use the library, for the workloads that they were measured on.
pub(super) fn styles(rows: &[Row]) -> String {
    let lines = Comparison::all(rows)
        .filter(|row| row.by(CONNECTX).is_some())
        .map(|row| {
            let counts = [SAFE, CONNECTX, REGION]
                .map(|api| cell(row.by(api).map(|row| row.instructions), 1, ""));
            [row.name()].into_iter().chain(counts).collect()
        });
    markdown("Workload,Safe,ConnectX,Region", lines)
}

pub(super) fn scaling(rows: &[Row]) -> String {
    let lines = Comparison::all(rows).filter_map(|row| {
        let mut line = vec![row.name()];
        for key in ["depth", "pairs"] {
            let variants = row.variants(key);
            let counts = || variants.iter().map(|(_, row)| row.instructions);
            let spread = counts().max_by(f64::total_cmp)? / counts().min_by(f64::total_cmp)? - 1.0;
            line.extend(variants.iter().map(|(_, row)| {
                format!("{:.1} ({})", row.instructions, cell(row.nanoseconds, 1, ""))
            }));
            line.push(cell(Some(100.0 * spread), 0, "%"));
        }
        Some(line)
    });
    markdown(
        "Workload,Depth 64,Greatest,Spread,1 pair,32 pairs,1024 pairs,Spread",
        lines,
    )
}

pub(super) fn firmware(rows: &[Row]) -> String {
    let lines = Comparison::all(rows).filter_map(|row| {
        let variants = row.variants("firmware");
        let counts = variants
            .iter()
            .map(|(_, row)| cell(Some(row.instructions), 1, ""));
        (!variants.is_empty()).then(|| [row.name()].into_iter().chain(counts).collect())
    });
    markdown("Workload,x86_64,aarch64", lines)
}

pub(super) fn storage(rows: &[Row]) -> String {
    let lines = rows.iter().filter_map(|row| {
        let traffic = row.traffic?;
        Some(vec![
            format!("{} {}", row.provider, row.workload),
            cell(Some(row.instructions), 0, ""),
            cell(Some(traffic.doorbells), 3, ""),
            cell(Some(traffic.cq_entries), 3, ""),
            cell(Some(traffic.drive_doorbells).filter(|&it| it > 0.0), 3, ""),
            cell(row.nanoseconds, 0, ""),
        ])
    });
    markdown(
        "Workload,Instructions,Doorbells,CQ entries,Drive's doorbells,ns",
        lines,
    )
}

/// The storage rows that every firmware has run, beside the host's.
pub(super) fn storage_firmware(rows: &[Row]) -> String {
    let targets = || rows.iter().filter(|row| row.api == TARGET);
    let lines = targets().filter_map(|host| {
        let name = format!("{} {}", host.provider, host.workload);
        let mut line = vec![name, cell(Some(host.instructions), 0, "")];
        for arch in Arch::ALL {
            let workload = format!("{}/firmware={}", host.workload, arch.name());
            let row = targets().find(|it| it.provider == host.provider && it.workload == workload);
            line.push(cell(Some(row?.instructions), 0, ""));
        }
        Some(line)
    });
    markdown("Workload,Host,x86_64,aarch64", lines)
}

/// The first column is set to the left, and the others to the right.
pub(super) fn markdown(titles: &str, body: impl Iterator<Item = Vec<String>>) -> String {
    let mut lines = vec![Vec::from_iter(titles.split(',').map(String::from))];
    lines.extend(body);
    let width = |column: usize| {
        lines
            .iter()
            .map(|line| line[column].len())
            .max()
            .unwrap_or(0)
    };
    let widths = Vec::from_iter((0..lines[0].len()).map(width));
    let rule = widths
        .iter()
        .enumerate()
        .map(|(column, &width)| match column {
            0 => "-".repeat(width),
            _ => format!("{:->width$}", ":"),
        });
    lines.insert(1, rule.collect());
    let text = lines.iter().map(|line| {
        let cells =
            line.iter()
                .zip(&widths)
                .enumerate()
                .map(|(column, (cell, &width))| match column {
                    0 => format!("| {cell:width$} |"),
                    _ => format!(" {cell:>width$} |"),
                });
        String::from_iter(cells) + "\n"
    });
    text.collect()
}

#[test]
fn the_ratios_are_against_the_floor_and_the_best_api() {
    let rows = "p\tw\tslow\t300\np\tw\tfast\t200\np\tw\tfloor_fenced\t45\np\tw\tfloor\t40\n\
                p\tw\tbluebell\t50\np\tw\tbluebell_raw\t44\np\tw/depth=64\tbluebell\t1\nq\tw\tfast\t9";
    let table = comparison(&super::measure::rows(rows.lines()).unwrap());
    let line = table.lines().last().unwrap().replace(' ', "");
    assert_eq!(line, "|pw|50.0|44.0|40.0|1.25x|200.0|25%|||||");
}

#[test]
fn a_storage_row_stands_beside_its_own_in_each_firmware() {
    let rows = [
        ("w", 500),
        ("w/depth=1", 900),
        ("w/depth=1/firmware=aarch64", 930),
        ("w/depth=1/firmware=x86_64", 920),
    ]
    .map(|(workload, count)| format!("p\t{workload}\t{TARGET}\t{count}"));
    let rows = super::measure::rows(rows.iter().map(String::as_str)).unwrap();
    let table = storage_firmware(&rows).replace(' ', "");
    assert_eq!(
        Vec::from_iter(table.lines().skip(2)),
        ["|pw/depth=1|900|920|930|"]
    );
}
