//! Built-in profiles, users' files and `--set`.

use bluebell_model::{Family, Figure, Origin, PciId, Profile, ProfileError};

fn load(text: &str) -> Result<Profile, ProfileError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), text).unwrap();
    Profile::load(file.path())
}

#[test]
fn every_built_in_figure_is_sourced_or_assumed() {
    assert_eq!(Profile::names().count(), 12);
    for name in Profile::names() {
        let profile = Profile::load(name.to_uppercase()).unwrap();
        assert_eq!(profile.pci_id().vendor, 0x15b3);
        for figure in profile.figures() {
            assert_ne!(profile.origin(figure), Some(&Origin::UserSet), "{name}");
        }
    }
}

#[test]
fn an_unknown_device_lists_the_known_ones() {
    let error = Profile::load("connectx9").unwrap_err().to_string();
    assert!(Profile::names().all(|name| error.contains(name)), "{error}");
}

#[test]
fn set_changes_a_figure_and_marks_it() {
    let mut mlx5 = Profile::load("connectx4").unwrap();
    mlx5.set("LOG_MAX_QP_SZ", " 13").unwrap();
    assert_eq!(mlx5.get(Figure::LogMaxQpSz), Some(13));
    assert_eq!(mlx5.origin(Figure::LogMaxQpSz), Some(&Origin::UserSet));
    mlx5.set("max_ring", "2048").unwrap();
    assert_eq!(mlx5.get(Figure::LogMaxQpSz), Some(11));

    let mut mlx4 = Profile::load("connectx3").unwrap();
    mlx4.set("max_ring", "2048").unwrap();
    mlx4.set("fw_ver", "2.2.231").unwrap();
    assert_eq!(mlx4.get(Figure::MaxWqes), Some(2048));
    assert_eq!(mlx4.fw_ver().to_string(), "2.2.231");
}

#[test]
fn a_bad_setting_names_its_cause_and_changes_nothing() {
    let original = Profile::load("connectx5").unwrap();
    for (name, value, cause) in [
        ("log_max_qp_sz", "256", "0 to 255"),
        ("log_max_qp_sz", "-1", "0 to 255"),
        ("max_wqes", "1024", "other family"),
        ("max_ring", "1000", "power of two"),
        ("fw_ver", "1.2.3.4", "three numbers"),
        ("depth", "1", "log_max_qp_sz"),
    ] {
        let mut profile = original.clone();
        let error = profile.set(name, value).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
        assert_eq!(profile, original);
    }
}

#[test]
fn a_file_takes_every_form_of_figure() {
    let text = "\u{feff}Family = \"MLX5\"\r\nlog_max_qp_sz = 0xd\r\ninit_pages = 1_000\r\n\
        cq_resize = { value = false, assumed = true }\r\n\
        [max_wqe_sz_sq]\r\nvalue = 512\r\nsource = \"our card\"\r\n";
    let profile = load(text).unwrap();
    assert_eq!(profile.family(), Family::Mlx5);
    for (figure, value, origin) in [
        (Figure::LogMaxQpSz, 13, Origin::UserSet),
        (Figure::InitPages, 1000, Origin::UserSet),
        (Figure::CqResize, 0, Origin::Assumed),
        (Figure::MaxWqeSzSq, 512, Origin::Sourced("our card".into())),
        (Figure::LogMaxCqSz, 22, Origin::Assumed),
    ] {
        assert_eq!(profile.get(figure), Some(value));
        assert_eq!(profile.origin(figure), Some(&origin));
    }
}

#[test]
fn a_mistake_gives_its_line_and_cause() {
    for (third_line, cause) in [
        ("bf = 2", "0 to 1"),
        ("bf = 0.5", "0 to 1"),
        ("bf = [1]", "needs one value"),
        ("bf = { valu = 1 }", "unknown key `valu`"),
        ("bf 1", "expected"),
        ("max_sq_sg = 62", "other family"),
        ("max_ring = 1024", "log_max_qp_sz is given twice"),
        ("format = 2", "this release reads `format = 1`"),
    ] {
        let text = format!("family = \"mlx5\"\nlog_max_qp_sz = 15\n{third_line}\n");
        let error = load(&text).unwrap_err().to_string();
        assert!(error.contains("line 3") && error.contains(cause), "{error}");
    }
    assert!(load("").unwrap_err().to_string().contains("no family"));
    let huge = load(&"#".repeat(2 << 20)).unwrap_err().to_string();
    assert!(huge.contains("larger than 1 MiB"), "{huge}");
}

#[test]
fn a_written_profile_reads_back() {
    for name in Profile::names() {
        let mut profile = Profile::load(name).unwrap();
        profile.set("bf", "0").unwrap();
        let awkward = Origin::Sourced("\"quoted\",\n'split' and \\ é".to_owned());
        (profile.set_with_origin(Figure::CqResize, 0, awkward)).unwrap();
        assert_eq!(load(&profile.to_toml()).unwrap(), profile);
    }
}

#[test]
fn a_pci_id_gives_a_name_and_says_whether_the_function_is_virtual() {
    for (device, name, is_virtual) in [
        (0x1017, "ConnectX-5", 0),
        (0x1018, "ConnectX-5 virtual function", 1),
        (0x101e, "ConnectX virtual function", 1),
    ] {
        let vendor = 0x15b3;
        let profile = Profile::of_card(Family::Mlx5, PciId { vendor, device });
        assert_eq!((profile.name(), profile.pci_id().device), (name, device));
        assert_eq!(profile.get(Figure::VirtualFunction), Some(is_virtual));
        let is_known = |figure: &Figure| profile.origin(*figure) != Some(&Origin::Assumed);
        let known = Vec::from_iter(profile.figures().filter(is_known));
        assert_eq!(known, [Figure::PciId, Figure::VirtualFunction]);
    }
}
