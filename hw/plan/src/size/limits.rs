//! A profile's figures, as the library would read them from the card.

use anyhow::{Context, Result, bail};
use bluebell::sizing::{FirmwareVersion, Limits, Mlx4Limits, Mlx5Limits};
use bluebell_model::{Family, Figure, Profile};

/// The limits that the library reads from a card with this profile.
pub fn of(profile: &Profile) -> Result<Limits> {
    let get = |figure| (profile.get(figure)).with_context(|| format!("the profile lacks {figure}"));
    let log_max_cq_sz = get(Figure::LogMaxCqSz)?.try_into()?;
    match profile.family() {
        Family::Mlx4 => {
            let version = profile.fw_ver();
            let mut card = Mlx4Limits::CONNECTX3;
            card.max_wqes = get(Figure::MaxWqes)?;
            card.max_sq_desc_sz = get(Figure::MaxSqDescSz)?.try_into()?;
            card.max_sq_sg = get(Figure::MaxSqSg)?.try_into()?;
            card.max_rq_sg = get(Figure::MaxRqSg)?.try_into()?;
            card.log_max_cq_sz = log_max_cq_sz;
            card.cqe_64 = get(Figure::Cqe64)? != 0;
            card.firmware_pages = get(Figure::FwPages)? + get(Figure::ContextPages)?;
            card.fw_ver = FirmwareVersion::new(version.major, version.minor, version.subminor);
            Ok(Limits::Mlx4(card))
        }
        Family::Mlx5 => {
            let mut card = Mlx5Limits::CONNECTX4;
            card.log_max_qp_sz = get(Figure::LogMaxQpSz)?.try_into()?;
            card.max_wqe_sz_sq = get(Figure::MaxWqeSzSq)?.try_into()?;
            card.max_wqe_sz_rq = get(Figure::MaxWqeSzRq)?.try_into()?;
            card.log_max_cq_sz = log_max_cq_sz;
            card.cq_resize = get(Figure::CqResize)? != 0;
            card.firmware_pages = get(Figure::BootPages)? + get(Figure::InitPages)?;
            card.later_pages = get(Figure::LaterPages)?.max(card.reserved_pages());
            let has_host = get(Figure::HostPf)? == 1 || get(Figure::EcpfEswitchManager)? == 0;
            if get(Figure::EmbeddedCpu)? == 1 && has_host {
                card.host_pages = get(Figure::HostPages)?;
            }
            Ok(Limits::Mlx5(card))
        }
        family => bail!("there are no sizing rules for {family}"),
    }
}

#[cfg(test)]
mod tests {
    use bluebell::{MIB, Mlx4, Mlx5, block_on};
    use bluebell_sim::Sim;

    use super::*;

    #[test]
    fn a_bluefield_profile_gives_the_limits_that_the_driver_reads() {
        let switches = ["embedded_cpu", "ecpf_eswitch_manager", "host_pf"];
        for choice in 0..1 << switches.len() {
            let mut profile = Profile::load("bluefield3").unwrap();
            profile.set("init_pages", "100").unwrap();
            profile.set("host_pages", "70").unwrap();
            // None, fewer than the driver reserves, and more.
            profile
                .set("later_pages", ["0", "50", "150"][choice % 3])
                .unwrap();
            for (bit, name) in switches.iter().enumerate() {
                profile.set(name, &(choice >> bit & 1).to_string()).unwrap();
            }
            let board = Sim::new(&profile).unwrap().1;
            let nic = block_on(Mlx5::open(board, bluebell_sim::memory(2 * MIB).unwrap())).unwrap();
            block_on(nic.create_domain()).unwrap();
            assert_eq!(of(&profile).unwrap(), nic.limits());
        }
    }

    #[test]
    fn an_mlx4_profile_gives_the_limits_that_the_driver_reads() {
        for (name, pages, cqe_64) in [("connectx3", "1542", "1"), ("connectx3-pro", "7", "0")] {
            let mut profile = Profile::load(name).unwrap();
            profile.set("fw_pages", pages).unwrap();
            profile.set("cqe_64", cqe_64).unwrap();
            let (board, memory) = (
                Sim::new(&profile).unwrap().1,
                bluebell_sim::memory(32 * MIB),
            );
            let nic = block_on(Mlx4::open(board, memory.unwrap())).unwrap();
            assert_eq!(of(&profile).unwrap(), nic.limits());
        }
    }
}
