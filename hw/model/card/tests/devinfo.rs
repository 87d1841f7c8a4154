//! Profiles from the output of `ibv_devinfo -v`. The two dumps are made up, with figures that
//! differ from every built-in profile's.

use bluebell_model::{Family, Figure, Origin, Profile};

const MLX5: &str = include_str!("devinfo/mlx5.txt");
const MLX4: &str = include_str!("devinfo/mlx4.txt");
const SOFT_ROCE: &str = "hca_id:\trxe0\n\tfw_ver:\t0.0.0\n\tvendor_id:\t0xffffff\n\
    \tvendor_part_id:\t0\n\tmax_qp:\t1048560\n\tmax_qp_wr:\t1048576\n";

fn read(text: &str) -> Profile {
    Profile::parse("dump", text).unwrap_or_else(|error| panic!("{error}, in\n{text}"))
}

fn refusal(text: &str) -> String {
    Profile::parse("dump", text).expect_err(text).to_string()
}

/// The numeric figures that were not assumed.
fn sourced(profile: &Profile) -> Vec<(&'static str, u32)> {
    let figures = profile.figures();
    figures
        .filter(|&figure| matches!(profile.origin(figure), Some(Origin::Sourced(_))))
        .filter_map(|figure| Some((figure.name(), profile.get(figure)?)))
        .collect()
}

fn notes(profile: &Profile) -> String {
    profile.notes().join("\n")
}

#[test]
fn an_mlx5_dump_gives_the_cards_own_figures_and_names_the_rest() {
    let profile = read(MLX5);
    assert_eq!(
        (profile.name(), profile.family()),
        ("ConnectX-6 Dx", Family::Mlx5)
    );
    assert_eq!(profile.pci_id().to_string(), "15b3:101d");
    assert_eq!(profile.fw_ver().to_string(), "22.39.1002");
    let expected = [
        ("log_max_cq_sz", 20),
        ("ethernet", 1),
        ("log_max_qp_sz", 15),
        ("max_wqe_sz_rq", 1024),
        ("log_max_qp", 16),
        ("log_max_cq", 23),
        ("log_max_ra_req_qp", 3),
        ("log_max_ra_res_qp", 5),
        ("atomic_host_endian", 0),
        ("virtual_function", 0),
    ];
    assert_eq!(sourced(&profile), expected);
    assert_eq!(profile.get(Figure::Cx6Features), Some(1));
    let (_, assumed) = profile
        .notes()
        .last()
        .unwrap()
        .split_once("Dx profile: ")
        .unwrap();
    for figure in profile.figures() {
        let is_named = assumed.split(", ").any(|name| name == figure.name());
        assert_eq!(
            is_named,
            profile.origin(figure) == Some(&Origin::Assumed),
            "{figure}"
        );
    }
}

#[test]
fn an_mlx4_dump_gives_none_of_the_figures_that_linux_chose() {
    let profile = read(MLX4);
    assert_eq!(
        (profile.name(), profile.family()),
        ("ConnectX-3 Pro", Family::Mlx4)
    );
    let expected = [
        ("log_max_cq_sz", 21),
        ("ethernet", 1),
        ("log_max_ra_req_qp", 6),
        ("max_wqes", 8192),
        ("max_rq_sg", 16),
    ];
    assert_eq!(sourced(&profile), expected);
    assert_eq!(profile.get(Figure::RoceV2), Some(1));
}

#[test]
fn the_ring_is_found_from_either_kind_of_linux() {
    for (depth, log, is_assumed, reading) in [
        (32768, 15, false, ""),
        (8192, 15, false, "newer Linux"),
        (2048, 13, true, "newer Linux"),
        (16384, 14, true, "older Linux"),
    ] {
        let profile = read(&MLX5.replace("8192", &depth.to_string()));
        assert_eq!(profile.get(Figure::LogMaxQpSz), Some(log));
        assert_eq!(
            profile.origin(Figure::LogMaxQpSz) == Some(&Origin::Assumed),
            is_assumed
        );
        assert_eq!(notes(&profile).contains("Linux"), !reading.is_empty());
        assert!(notes(&profile).contains(reading));
    }
}

#[test]
fn few_sges_are_put_down_to_the_right_descriptor() {
    let mlx5 = [Figure::MaxWqeSzSq, Figure::MaxWqeSzRq];
    let mlx4 = [Figure::MaxSqSg, Figure::MaxRqSg];
    for (lines, figures, expected) in [
        ("mlx5_0\nmax_sge: 14\nmax_srq_sge: 31", mlx5, [256, 512]),
        ("mlx5_0\nmax_sge: 16\nmax_srq_sge: 15", mlx5, [1024, 256]),
        ("mlx5_0\nmax_sge: 16", mlx5, [1024, 256]),
        ("mlx5_0\nmax_sge: 30\nmax_sge: 1", mlx5, [1024, 512]),
        ("mlx5_0\nmax_num_tags: 127\nmax_sge: 1", mlx5, [1024, 512]),
        ("mlx4_0\nmax_sge: 20\nmax_srq_sge: 31", mlx4, [20, 32]),
        ("mlx4_0\nmax_sge: 16", mlx4, [62, 16]),
    ] {
        let profile = read(&format!("hca_id: {lines}"));
        assert_eq!(
            figures.map(|figure| profile.get(figure).unwrap()),
            expected,
            "{lines}"
        );
    }
}

#[test]
fn it_reads_the_same_however_it_was_saved() {
    for clean in [MLX5, MLX4] {
        let each_line = |prefix: &str| {
            clean
                .lines()
                .map(|line| format!("{prefix}{line}\n"))
                .collect()
        };
        for saved in [
            format!("root@lab:~# ibv_devinfo -v | grep -v 'max_qp: 3'\n{clean}root@lab:~# "),
            format!(
                "libibverbs: Warning: no userspace driver found\n```\n{}```",
                clean.trim_end()
            ),
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            clean.replace('\n', "\r"),
            clean.replace('\n', " "),
            clean.replace('\n', "  \n\n"),
            clean.replace('\t', "        "),
            clean.replace('\t', "\u{a0}"),
            clean.replace('\t', ""),
            each_line("> "),
            each_line("node01: "),
        ] {
            assert_eq!(read(&saved), read(clean), "{saved}");
        }
    }
}

#[test]
fn part_of_a_dump_is_enough() {
    for (text, name, family, figures) in [
        ("vendor_part_id: 4127", "ConnectX-6 Lx", Family::Mlx5, 1),
        (
            "fw_ver: 28.41.1000\nmax_cqe: 65535",
            "ConnectX-7",
            Family::Mlx5,
            1,
        ),
        (
            "hca_id: mlx4_1\nmax_qp: 131000\nmax_qp_wr:",
            "ConnectX",
            Family::Mlx4,
            0,
        ),
        ("\tmax_qp_wr:\t\t\t32768", "ConnectX", Family::Mlx5, 1),
        (
            "hca_id: rocep1s0\nmax_qp_wr: 16351",
            "ConnectX",
            Family::Mlx4,
            1,
        ),
    ] {
        let profile = read(text);
        assert_eq!((profile.name(), profile.family()), (name, family));
        assert_eq!(sourced(&profile).len(), figures, "{text}");
    }
    let (brief, _) = MLX5.split_once("\tmax_mr_size").unwrap();
    assert!(notes(&read(brief)).contains("only with -v"));
}

#[test]
fn a_virtual_function_is_known_by_its_id_and_its_card_by_the_firmware() {
    for (id, firmware, name) in [
        (0x1018, "16.35.4030", "ConnectX-5"),
        (0x101e, "28.41.1000", "ConnectX-7"),
        (0x101e, "32.47.1088", "BlueField-3"),
        (0x101e, "99.1.1", "ConnectX"),
    ] {
        let profile = read(&format!("fw_ver: {firmware}\nvendor_part_id: {id}"));
        assert_eq!(profile.name(), format!("{name} virtual function"));
        let figures = [
            Figure::VirtualFunction,
            Figure::PortSettings,
            Figure::EmbeddedCpu,
        ];
        assert_eq!(
            figures.map(|figure| profile.get(figure).unwrap()),
            [1, 0, 0]
        );
        assert_eq!(profile.get(Figure::InitPages), Some(0));
        assert_eq!(profile.pci_id().device, id);
    }
    assert!(notes(&read(&MLX4.replace("4103", "4100"))).contains("not driven"));
}

#[test]
fn an_infiniband_port_is_kept_and_remarked_on() {
    let profile = read(&MLX5.replace("Ethernet", "InfiniBand"));
    assert_eq!(profile.get(Figure::Ethernet), Some(0));
    assert!(notes(&profile).contains("--set ethernet=1"));
}

#[test]
fn of_several_devices_the_one_kind_that_can_be_driven_is_taken() {
    let twin = MLX5.replace("mlx5_0", "mlx5_1");
    let infiniband = MLX4.replace("Ethernet", "InfiniBand");
    let profile = read(&[SOFT_ROCE, &infiniband, MLX5, &twin].concat());
    assert_eq!(sourced(&profile), sourced(&read(MLX5)));
    assert_eq!(profile.notes()[0], "of its 4 devices, this is mlx5_0");
}

#[test]
fn cards_that_differ_are_chosen_between_by_name() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), [MLX5, MLX4].concat()).unwrap();
    let load = |suffix| Profile::load(format!("{}{suffix}", file.path().display()));
    let error = load("").unwrap_err().to_string();
    assert!(
        error.contains("differ (mlx5_0, mlx4_0)") && error.ends_with(":mlx5_0`"),
        "{error}"
    );
    assert_eq!(load(":mlx5_0").unwrap(), read(MLX5));
    assert_eq!(load(":mlx4_0").unwrap(), read(MLX4));
    let error = load(":mlx5_7").unwrap_err().to_string();
    assert!(error.ends_with("no mlx5_7, only mlx5_0, mlx4_0"), "{error}");
}

#[test]
fn what_cannot_be_read_is_refused_with_its_line_and_cause() {
    for (text, words) in [
        (SOFT_ROCE, "line 1: no ConnectX is recognised among rxe0"),
        ("hca_id: siw0\nmax_qp_wr: 32768", "among siw0"),
        ("\n", "the file is empty"),
        ("max_cqe: 4194303", "needs its vendor_part_id"),
        ("$ ibv_devinfo -v\nNo IB devices found\n", "found no device"),
        (
            "max_qp_wr: 32768\nmax_qp_wr: 16351",
            "line 2: the cards differ",
        ),
        (
            &MLX5.replace("8192", "819"),
            "line 12: max_qp_wr cannot be `819`",
        ),
        (&MLX5.replace("8192", "8,192"), "a whole number"),
        (&MLX4.replace("8159", "8000"), "33 less than a power of two"),
        (
            &MLX5.replace("22.39.1002", "22.39"),
            "line 3: by this fw_ver",
        ),
        (
            &MLX5.replace("\t63", "\t4294967295"),
            "max_wqe_sz_rq cannot be",
        ),
        (&"hca_id: mlx5_0\n".repeat(5000), "more than 4096 devices"),
        (
            "CA 'mlx5_0'\n\tCA type: MT4119",
            "nor the output of `ibv_devinfo -v`",
        ),
    ] {
        let error = refusal(text);
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn a_profile_that_quotes_a_dump_is_still_a_profile() {
    let quoted = format!("family = 'mlx4'\nname = '''\n{MLX5}'''");
    assert_eq!(read(&quoted).family(), Family::Mlx4);
    assert!(refusal(&format!("family = 'mlx5'\n{MLX5}")).contains("line 2: "));
}
