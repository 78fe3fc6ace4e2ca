//! The columns of [`values`] for one image, each computed once however many threads ask for it.

use std::sync::OnceLock;

use crate::{Category, Image, values};

/// Where the columns are kept. One cache serves one image.
#[derive(Debug, Default)]
pub struct ScoreCache {
    byte_rates: OnceLock<Vec<f64>>,
    packet_rates: OnceLock<Vec<f64>>,
    utilization: OnceLock<Vec<f64>>,
    discards: OnceLock<Vec<f64>>,
    categories: [OnceLock<Vec<f64>>; Category::ALL.len()],
}

impl ScoreCache {
    pub fn of<'a>(&'a self, image: &'a Image) -> Scores<'a> {
        Scores { image, cache: self }
    }
}

/// Each method gives what the function of its name in [`values`] does.
#[derive(Clone, Copy)]
pub struct Scores<'a> {
    image: &'a Image,
    cache: &'a ScoreCache,
}

impl<'a> Scores<'a> {
    pub fn image(self) -> &'a Image {
        self.image
    }

    pub fn byte_rates(self) -> &'a [f64] {
        self.cache
            .byte_rates
            .get_or_init(|| values::byte_rates(self.image))
    }

    pub fn packet_rates(self) -> &'a [f64] {
        self.cache
            .packet_rates
            .get_or_init(|| values::packet_rates(self.image))
    }

    pub fn utilization(self) -> &'a [f64] {
        let compute = || values::utilization_at(self.image, self.byte_rates().to_vec());
        self.cache.utilization.get_or_init(compute)
    }

    pub fn discards(self) -> &'a [f64] {
        self.cache
            .discards
            .get_or_init(|| values::discards(self.image))
    }

    pub fn category(self, category: Category) -> &'a [f64] {
        self.cache.categories[category as usize]
            .get_or_init(|| values::category(self.image, category))
    }
}
