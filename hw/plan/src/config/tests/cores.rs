use super::*;

const FLASH: &str = "[[ssd]]\nserial = 'A'\n[nvme]\nallow = '192.0.2.2'\nconnections = 128\n";

fn cores(config: &Config) -> Result<u32, String> {
    let cores = config.cores(&Profile::load("connectx5").unwrap());
    cores.map_err(|error| error.to_string())
}

fn bytes(config: &Config) -> u64 {
    config.memory(&Profile::load("connectx5").unwrap()).unwrap()
}

#[test]
fn cores_are_all_or_a_number() {
    for (text, cores) in [("'all'", None), ("' ALL'", None), ("'4'", Some(4))] {
        assert_eq!(parse(&format!("cores = {text}")).settings.cores, cores);
    }
}

#[test]
fn the_memory_follows_the_cores_that_are_named_or_known_and_else_a_bluefields() {
    let named = |cores| parse(&format!("cores = {cores}\n{FLASH}"));
    let known = |cores| parse(FLASH).on_machine_with(cores);
    // Each stages 5 MiB for the drive.
    assert!(bytes(&named(8)) >= bytes(&named(1)) + (35 << 20));
    assert_eq!(bytes(&known(1)), bytes(&named(1)));
    assert!((1..=16).all(|cores| bytes(&named(cores)) <= bytes(&parse(FLASH))));
    let counts = [parse(FLASH), known(4), known(128), named(40)].map(|it| cores(&it).unwrap());
    assert_eq!(counts, [16, 4, 64, 40]);
}

#[test]
fn a_stated_memory_gets_more_cores_only_at_the_depth_that_one_would_have() {
    // The one CQ of 128 connections is rounded up so far that five cores take less than one.
    let flash = FLASH.replace("128", "32");
    let with = |bytes: u64| parse(&format!("memory = {bytes}\n{flash}"));
    let full = |cores| bytes(&parse(&format!("cores = {cores}\n{flash}"))) - SPARE_MEMORY;
    assert_eq!(cores(&with(full(1))), Ok(1));
    assert_eq!(bytes(&with(full(1))), full(1));
    assert!(cores(&with(full(8))).unwrap() >= 8);
    assert_eq!(cores(&with(8 << 30)), Ok(31));
}

#[test]
fn a_number_that_cannot_be_met_is_refused_with_the_cause() {
    for (config, cause) in [
        (
            parse("cores = 17"),
            "16 can serve, since another would have no connection",
        ),
        (
            parse(&format!("cores = 65\n{FLASH}")),
            "64 can serve, since each needs an I/O queue",
        ),
        (
            parse("cores = 4").on_machine_with(2),
            "2 can serve, since this process",
        ),
    ] {
        let message = cores(&config).unwrap_err();
        assert!(
            message.starts_with("a.toml, line 1: cores: ") && message.contains(cause),
            "{message}"
        );
    }
    let text = format!("memory = '400 MiB'\ncores = 64\n{FLASH}");
    let message = memory(&text, "connectx5").unwrap_err();
    assert!(
        message.contains("with 64 cores this needs at least"),
        "{message}"
    );
}

#[test]
fn on_a_large_machine_an_image_leaves_its_spare_memory_to_the_card() {
    let limits = crate::size::limits::of(&Profile::load("connectx5").unwrap()).unwrap();
    let at_boot = |text: &str| {
        let config = parse(&format!("{text}\nsrp.connections = 128"));
        bluebell_appliance::most_cores(limits, &config.image_settings(), bytes(&config), 128).0
    };
    assert_eq!(
        ["", "cores = 128", "memory = '4G'"].map(at_boot),
        [16, 128, 128]
    );
}
