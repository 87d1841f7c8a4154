//! The profile that is written for a card stands for that card.

use bluebell::sizing::{self, Grant, Limits, Transport};
use bluebell::{ConnectX, Link, MIB, Rc, Request, block_on};
use bluebell_check::replay::Reproduced;
use bluebell_check::{SurveyError, survey};
use bluebell_model::{Figure, Origin};
use bluebell_plan::size::limits;
use bluebell_sim::{Profile, Sim};

use crate::rig::*;

const MEMORY: usize = 192 * MIB;

/// Every figure that a card can report, away from its default.
#[rustfmt::skip]
const ALTERED: [(&str, &[(&str, &str)]); 7] = [
    (MLX4, &[("fw_ver", "2.1.7"), ("log_max_cq_sz", "13"), ("log_max_qp", "20"), ("log_max_cq", "19"),
        ("log_max_ra_req_qp", "5"), ("log_max_ra_res_qp", "6"), ("bf", "0"), ("log_bf_reg_size", "10"),
        ("max_wqes", "4096"), ("max_sq_desc_sz", "512"), ("max_sq_sg", "30"), ("max_rq_sg", "16"),
        ("fw_pages", "700"), ("log_rsvd_qps", "7"), ("cqe_64", "0"), ("dual_port", "1")]),
    (MLX5, &[("pci_id", "15b3:1019"), ("fw_ver", "16.35.2"), ("log_max_cq_sz", "12"), ("cq_resize", "0"),
        ("log_max_qp_sz", "13"), ("max_wqe_sz_sq", "512"), ("max_wqe_sz_rq", "256"), ("log_max_qp", "11"),
        ("log_max_cq", "19"), ("log_max_ra_req_qp", "2"), ("log_max_ra_res_qp", "3"), ("boot_pages", "9"),
        ("init_pages", "900"), ("later_pages", "5000"), ("bf", "0"), ("log_bf_reg_size", "10"),
        ("eth_net_offloads", "0"), ("forced_loopback", "1"), ("port_settings", "0"), ("raw_ts_format", "2"),
        ("log_max_l2_table", "9")]),
    (MLX4, &[("log_rsvd_qps", "13")]),
    (MLX5, &[("later_pages", "0")]),
    ("bluefield2", &[("ecpf_eswitch_manager", "0"), ("host_pages", "70")]),
    ("bluefield3", &[("host_pf", "0")]),
    ("bluefield3", &[("embedded_cpu", "0")]),
];

fn cards() -> impl Iterator<Item = Profile> {
    let built_in = Profile::names().map(|name| profile(name, &[]));
    built_in.chain(ALTERED.map(|(name, changes)| profile(name, changes)))
}

/// What `bluebell profile` prints for the card, read back from a file.
fn written_for(card: &Profile) -> Profile {
    let (sim, board) = Sim::new(card).unwrap();
    let report = survey(board, memory(MEMORY), || false).unwrap();
    assert_eq!(sim.card().violations(), []);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, report.profile().unwrap().to_toml()).unwrap();
    Profile::load(file.path()).unwrap()
}

fn requests() -> [Request; 7] {
    let request = Request::new();
    [
        request,
        request.depth(1).recv_depth(0),
        request.depth(16384).send_sge(16),
        request.depth(100_000).recv_depth(2000).recv_sge(7),
        request.depth(3000).inline(400).signal_all(),
        request.depth(64).send_sge(40),
        request.depth(64).recv_sge(20),
    ]
}

/// The limits of the open card, and what it grants for each request.
fn ask(card: &Profile) -> (Limits, [Option<Grant>; 7]) {
    let (board, memory) = (Sim::new(card).unwrap().1, memory(MEMORY));
    let nic = block_on(ConnectX::open(board, memory)).unwrap();
    let domain = block_on(nic.create_domain()).unwrap();
    let grants = requests().map(|request| {
        let (link, grant): (Link<_, Rc, 64>, _) =
            block_on(nic.create_link(Rc, &domain, request)).ok()?;
        block_on(nic.destroy_link(link, drop)).unwrap();
        Some(grant)
    });
    (nic.limits(), grants)
}

#[test]
fn a_written_profile_gives_the_cards_limits_and_grants_to_size_and_to_the_model() {
    let mut refusals = 0;
    for card in cards() {
        let (written, answers) = (written_for(&card), ask(&card));
        let limits = limits::of(&written).unwrap();
        let plan = |request| {
            sizing::plan(limits, Transport::Rc, request, None)
                .outcome
                .ok()
        };
        assert_eq!((limits, requests().map(plan)), answers, "{}", card.name());
        assert_eq!(ask(&written), answers, "{}", card.name());
        assert!(answers.1[0].is_some());
        refusals += answers.1.iter().filter(|grant| grant.is_none()).count();
    }
    assert!(refusals > 0);
}

#[test]
fn each_sourced_figure_is_the_cards_own() {
    for card in cards() {
        let written = written_for(&card);
        assert_eq!(
            (written.pci_id(), written.fw_ver()),
            (card.pci_id(), card.fw_ver())
        );
        for figure in written.figures() {
            let expected = match (figure, card.get(Figure::InitPages)) {
                // An mlx5 card enables no more until a driver raises it.
                (Figure::LogMaxQp, Some(_)) => card.get(figure).min(Some(14)),
                // The model does not read it. The test above compares it with the open card's.
                (Figure::ContextPages, _) => continue,
                _ => card.get(figure),
            };
            match written.origin(figure).unwrap() {
                Origin::Sourced(_) => {
                    assert_eq!(written.get(figure), expected, "{figure} of {}", card.name())
                }
                other => assert_eq!(*other, Origin::Assumed),
            }
        }
    }
}

#[test]
fn only_what_a_card_cannot_report_is_assumed() {
    const NO_HOST: &str = "ecpf_eswitch_manager host_pf host_pages";
    for (device, expected) in [
        (MLX4, "cq_resize".to_owned()),
        (MLX5, format!("cx6_features {NO_HOST}")),
        (
            "connectx5-vf",
            format!("later_pages port_settings cx6_features log_max_l2_table {NO_HOST}"),
        ),
        ("bluefield3", "cx6_features".to_owned()),
    ] {
        let written = written_for(&profile(device, &[]));
        let is_assumed = |figure: &Figure| written.origin(*figure) == Some(&Origin::Assumed);
        let assumed = Vec::from_iter(written.figures().filter(is_assumed).map(Figure::name));
        assert_eq!(assumed.join(" "), expected);
    }
}

#[test]
fn a_report_gives_a_profile_on_which_the_model_can_be_checked() {
    for device in BOTH {
        let report = Rig::new(device, &[]).run_up_to_the_data();
        let written = report.profile().unwrap();
        assert_eq!(written, written_for(&profile(device, &[])));
        let again = Rig::of(&written, &[]).run_up_to_the_data();
        assert_eq!(again.sizing(), report.sizing());
        assert_eq!(again.replay(), Ok(Reproduced::UpToTheData));
    }
}

#[test]
fn a_card_that_does_not_come_up_has_no_profile() {
    let rig = || Rig::new(MLX5, &["fail-command=INIT_HCA:3"]);
    let memory = memory(MEMORY);
    let error = survey(rig().board, memory, || false)
        .unwrap_err()
        .to_string();
    assert!(error.starts_with("cannot initialise the card"), "{error}");
    assert!(matches!(
        rig().run_to_the_end().profile(),
        Err(SurveyError::NotOpened)
    ));
    assert!(matches!(
        survey(rig().board, memory, || true),
        Err(SurveyError::Interrupted)
    ));
}
