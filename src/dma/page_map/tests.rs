use std::cell::Cell;
use std::vec;
use std::vec::Vec;

use proptest::prelude::*;

use super::*;

std::thread_local! {
    static STEPS: Cell<usize> = const { Cell::new(0) };
}

/// A word of the bitmaps, or a node of the index, has been read.
pub(super) fn count_step() {
    STEPS.set(STEPS.get() + 1);
}

const CARD: DeviceIndex = DeviceIndex(0);
const OTHER: DeviceIndex = DeviceIndex(31);

fn map(pages: usize) -> PageMap {
    PageMap::new(
        vec![0; BITMAPS * pages.div_ceil(64)].leak(),
        vec![0; pages].leak(),
    )
}

#[test]
fn a_claim_takes_the_lowest_run_that_fits() {
    let mut map = map(100);
    assert_eq!(
        [map.claim(10), map.claim(60), map.claim(20)],
        [Ok(0), Ok(10), Ok(70)]
    );
    map.free(0..4);
    assert_eq!([map.claim(11), map.claim(usize::MAX)], [Err(10), Err(10)]);
    assert_eq!([map.claim(5), map.claim(4)], [Ok(90), Ok(0)]);
}

#[test]
fn the_firmware_can_return_only_what_it_was_given_and_only_once() {
    let (mut map, mut given) = (map(8), Vec::new());
    map.claim(2).unwrap();
    assert!(!map.give(CARD, 7, Reserve::Keep, |page| given.push(page)));
    assert!(map.give(CARD, 3, Reserve::Keep, |page| given.push(page)));
    assert_eq!(given, [7, 6, 5]);
    assert_eq!(
        [0, 4, 8, 6, 6].map(|page| map.take_back(CARD, page)),
        [false, false, false, true, false]
    );
    assert_eq!(map.free_pages(), 4);
}

#[test]
fn a_reset_frees_what_the_card_held_and_nothing_else() {
    let mut map = map(8);
    map.claim(4).unwrap();
    map.orphan(CARD, 1..3);
    map.give(CARD, 2, Reserve::Keep, drop);
    assert_eq!(map.free_pages(), 2);
    map.device_was_reset(CARD);
    assert_eq!(map.free_pages(), 6);
}

#[test]
fn only_the_firmware_gets_the_reserve_until_a_reset() {
    let mut map = map(10);
    map.reserve(CARD, 4);
    assert_eq!(
        [map.claim(7), map.claim(6), map.claim(1)],
        [Err(6), Ok(0), Err(0)]
    );
    assert!(!map.give(CARD, 1, Reserve::Keep, drop));
    assert!(!map.give(CARD, 5, Reserve::Spend, drop));
    assert!(map.give(CARD, 3, Reserve::Spend, drop));
    map.device_was_reset(CARD);
    assert_eq!(map.claim(4), Ok(6));
}

#[test]
fn a_reserve_is_one_devices_own() {
    let mut map = map(10);
    map.reserve(CARD, 4);
    map.reserve(OTHER, 3);
    assert_eq!(map.claim(4), Err(3));
    assert!(!map.give(OTHER, 7, Reserve::Spend, drop));
    assert!(map.give(OTHER, 6, Reserve::Spend, drop));
    map.device_was_reset(OTHER);
    assert_eq!(map.free_pages(), 6);
}

#[test]
fn a_reserve_that_lacks_pages_takes_none_from_another() {
    let mut map = map(10);
    map.reserve(CARD, 4);
    map.reserve(OTHER, 9);
    assert!(!map.give(CARD, 5, Reserve::Spend, drop));
    assert!(map.give(CARD, 4, Reserve::Spend, drop));
}

#[test]
fn ten_times_the_holes_take_less_than_twice_the_steps() {
    for widest in [1, 3, 40] {
        let [few, many] = [1000, 10_000].map(|holes| {
            let mut map = map(holes * (widest + 1) + 1000);
            let lengths = (1..=widest).cycle().take(holes);
            let runs = Vec::from_iter(lengths.map(|len| (map.claim(len + 1).unwrap(), len)));
            for (start, len) in runs {
                map.free(start..start + len);
            }
            let mut steps = Vec::new();
            let mut measure = |map: &mut PageMap, action: &dyn Fn(&mut PageMap)| {
                STEPS.set(0);
                action(map);
                steps.push(STEPS.get());
            };
            for len in [1, widest, widest + 1, 300] {
                measure(&mut map, &|map| {
                    let start = map.claim(len).unwrap();
                    map.free(start..start + len);
                });
            }
            measure(&mut map, &|map| assert!(map.claim(usize::MAX).is_err()));
            // What is left then lies at the bottom.
            assert!(map.give(CARD, map.free_pages() - 1, Reserve::Keep, drop));
            measure(&mut map, &|map| {
                assert!(map.give(CARD, 1, Reserve::Keep, drop))
            });
            steps
        });
        let is_flat = few.iter().zip(&many).all(|(few, many)| *many <= 2 * few);
        assert!(is_flat && few[0] > 0, "{few:?} and then {many:?}");
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Page {
    Free,
    Claimed,
    Orphaned(DeviceIndex),
    Given(DeviceIndex),
}

/// What a claim must answer, by looking at every page.
fn lowest_run(pages: &[Page], count: usize) -> Result<usize, usize> {
    let (mut run, mut longest) = (0, 0);
    for (at, &page) in pages.iter().enumerate() {
        run = if page == Page::Free { run + 1 } else { 0 };
        longest = longest.max(run);
        if run == count {
            return Ok(at + 1 - count);
        }
    }
    Err(longest)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..ProptestConfig::default()
    })]

    #[test]
    fn it_agrees_with_a_scan_of_every_page(
        total in 1..3000usize,
        steps in prop::collection::vec((0..20, prop::sample::select(&[CARD, OTHER][..]), prop_oneof![1..5usize, 1..70usize, 1..700usize]), 0..300),
    ) {
        let (mut map, mut pages, mut held) = (map(total), vec![Page::Free; total], Vec::new());
        for (action, device, count) in steps {
            match action {
                0..10 => {
                    let claimed = map.claim(count);
                    prop_assert_eq!(claimed, lowest_run(&pages, count));
                    if let Ok(start) = claimed {
                        pages[start..][..count].fill(Page::Claimed);
                        held.push(start..start + count);
                    }
                }
                10..15 if !held.is_empty() => {
                    let run = held.swap_remove(count % held.len());
                    pages[run.clone()].fill(Page::Free);
                    map.free(run);
                }
                15 if !held.is_empty() => {
                    let run = held.swap_remove(count % held.len());
                    pages[run.clone()].fill(Page::Orphaned(device));
                    map.orphan(device, run);
                }
                16 => {
                    let free = (0..total).rev().filter(|&at| pages[at] == Page::Free);
                    let (expected, mut given) = (Vec::from_iter(free.take(count)), Vec::new());
                    let has_enough = map.give(device, count, Reserve::Keep, |page| given.push(page));
                    prop_assert_eq!(has_enough, expected.len() == count);
                    prop_assert_eq!(&given[..], if has_enough { &expected[..] } else { &[] });
                    given.into_iter().for_each(|at| pages[at] = Page::Given(device));
                }
                17 | 18 => {
                    let at = (total + 2).saturating_sub(count);
                    let given = pages.get_mut(at).filter(|page| **page == Page::Given(device));
                    prop_assert_eq!(map.take_back(device, at), given.is_some());
                    given.into_iter().for_each(|page| *page = Page::Free);
                }
                19 => {
                    map.device_was_reset(device);
                    let its = [Page::Orphaned(device), Page::Given(device)];
                    let freed = pages.iter_mut().filter(|page| its.contains(page));
                    freed.for_each(|page| *page = Page::Free);
                }
                _ => {}
            }
            let free = pages.iter().filter(|&&page| page == Page::Free).count();
            prop_assert_eq!(map.free_pages(), free);
        }
    }
}
