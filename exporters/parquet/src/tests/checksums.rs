//! No answer comes from bytes that have not been verified.

use mad_codec::CounterSet;

use super::*;
use crate::file::Source;

const SYMBOL_ERRORS: CounterSet = CounterSet::of(&[Counter::SymbolErrors]);

#[test]
fn damage_to_one_column_spares_the_questions_that_do_not_read_it() {
    let (dir, mut writer) = new_store();
    let images = record(&mut writer, &mut World::new(1), 5, 5);
    writer.close().unwrap();
    let path = files(&dir, Table::Ports(None)).remove(0);
    let source = Source::open(&path).unwrap();
    let column = source.position("xmit_bytes").unwrap();
    let (start, length) = source.metadata.row_group(0).column(column).byte_range();
    let mut bytes = fs::read(&path).unwrap();
    bytes[(start + length / 2) as usize] ^= 1;
    fs::write(&path, bytes).unwrap();

    let read = |counters| reader(&dir).image_with(At::NEWEST, Timestamp::MAX, counters);
    assert!(matches!(
        read(CounterSet::ALL),
        Err(StoreError::Damaged { .. })
    ));
    let spared = read(SYMBOL_ERRORS).unwrap();
    assert_eq!(
        spared.samples.column(Counter::SymbolErrors),
        images[4].samples.column(Counter::SymbolErrors)
    );
    assert_eq!(problems(&dir).len(), 1);
}

#[test]
fn a_flipped_bit_anywhere_gives_an_error_or_the_right_image() {
    let (dir, mut writer) = new_store();
    record(&mut writer, &mut World::new(2), 3, 3);
    writer.close().unwrap();
    let sound = image_at(&dir, At::NEWEST).unwrap();
    let path = files(&dir, Table::Ports(None)).remove(0);
    let bytes = fs::read(&path).unwrap();
    let reader = reader(&dir);
    let mut random = fastrand::Rng::with_seed(3);
    let mut refused = 0;
    for _ in 0..400 {
        let mut damaged = bytes.clone();
        damaged[random.usize(..bytes.len())] ^= 1 << random.u8(..8);
        fs::write(&path, damaged).unwrap();
        match reader.image(At::Sweep(sound.info.id), Timestamp::MAX) {
            Ok(image) => assert_same(&[image], std::slice::from_ref(&sound)),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 200, "{refused}");
}

#[test]
fn several_threads_read_the_same_images_as_one() {
    let (dir, mut writer) = new_store();
    record(&mut writer, &mut World::new(3), 60, 20);
    writer.close().unwrap();
    run_upkeep(&dir, &Policy::default(), Timestamp::MAX).unwrap();
    let path = files(&dir, Table::Ports(None)).remove(0);
    assert!(Source::open(&path).unwrap().groups().len() > 1);
    let reader = reader(&dir).with_threads(3);
    let images = reader.span(Timestamp::MIN, Timestamp::MAX);
    assert_same(&Vec::from_iter(images.map(Result::unwrap)), &stored(&dir));
}
