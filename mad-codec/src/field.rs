//! Big-endian bit fields, and the macros that declare an attribute once for both directions.

/// `bits` bits that start `offset` bits into a buffer, counted from the first byte's top bit, as
/// the InfiniBand specification counts them. A field touches at most eight bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub offset: u16,
    pub bits: u8,
}

impl Field {
    /// A field that starts `bit` bits into byte `byte`.
    #[inline(always)]
    pub const fn at(byte: u16, bit: u16, bits: u8) -> Field {
        assert!(bits >= 1 && bit % 8 + bits as u16 <= 64);
        Field {
            offset: byte * 8 + bit,
            bits,
        }
    }

    /// The value with every bit set.
    #[inline(always)]
    pub const fn max(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    /// The bytes that hold the field, and how many bits follow it in the last of them.
    #[inline(always)]
    const fn span(self) -> (usize, usize, u32) {
        let end_bit = self.offset as usize + self.bits as usize;
        let end = end_bit.div_ceil(8);
        (self.offset as usize / 8, end, (end * 8 - end_bit) as u32)
    }

    /// The offset of the first byte after the field.
    pub const fn end(self) -> usize {
        self.span().1
    }

    /// The field's value. Callers check a MAD's length once; past its end a field reads as 0.
    #[inline(always)]
    pub fn get(self, data: &[u8]) -> u64 {
        let (start, end, after) = self.span();
        data.get(start..end)
            .map_or(0, |bytes| (word(bytes) >> after) & self.max())
    }

    /// Writes the low bits of `value` and leaves the neighbouring fields alone.
    #[inline(always)]
    pub fn put(self, data: &mut [u8], value: u64) {
        let (start, end, after) = self.span();
        if let Some(bytes) = data.get_mut(start..end) {
            let merged = word(bytes) & !(self.max() << after) | (value & self.max()) << after;
            bytes.copy_from_slice(&merged.to_be_bytes()[8 - bytes.len()..]);
        }
    }
}

#[inline(always)]
fn word(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[8 - bytes.len()..].copy_from_slice(bytes);
    u64::from_be_bytes(word)
}

/// A type that a [`Field`] can hold.
pub trait Wire: Copy {
    fn from_wire(value: u64) -> Self;
    fn to_wire(self) -> u64;
}

macro_rules! wire_integer {
    ($($integer:ty),*) => {$(
        impl Wire for $integer {
            #[inline(always)]
            fn from_wire(value: u64) -> Self {
                value as $integer
            }
            #[inline(always)]
            fn to_wire(self) -> u64 {
                self.into()
            }
        }
    )*};
}
wire_integer!(u8, u16, u32, u64);

impl Wire for bool {
    fn from_wire(value: u64) -> Self {
        value != 0
    }
    fn to_wire(self) -> u64 {
        self.into()
    }
}

macro_rules! wire_newtype {
    ($($name:ident),*) => {$(
        impl $crate::field::Wire for $name {
            #[inline(always)]
            fn from_wire(value: u64) -> Self {
                $name($crate::field::Wire::from_wire(value))
            }
            #[inline(always)]
            fn to_wire(self) -> u64 {
                $crate::field::Wire::to_wire(self.0)
            }
        }
    )*};
}
pub(crate) use wire_newtype;

/// Declares a one-byte code. A value without a name survives as `Unknown`.
macro_rules! wire_enum {
    ($(#[$meta:meta])* pub enum $name:ident { $($variant:ident = $code:literal => $text:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($variant,)*
            Unknown(u8),
        }

        impl $name {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                    Self::Unknown(_) => "unknown",
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|known| known.name().eq_ignore_ascii_case(name))
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::Unknown(0)
            }
        }

        impl $crate::field::Wire for $name {
            fn from_wire(value: u64) -> Self {
                match value as u8 {
                    $($code => Self::$variant,)*
                    other => Self::Unknown(other),
                }
            }
            fn to_wire(self) -> u64 {
                match self {
                    $(Self::$variant => $code,)*
                    Self::Unknown(other) => other.into(),
                }
            }
        }
    };
}
pub(crate) use wire_enum;

/// Declares a struct of `BYTES` wire bytes whose members each give `(byte, bit, width)`.
macro_rules! wire_struct {
    ($(#[$meta:meta])* pub struct $name:ident[$bytes:literal] {
        $($(#[$member_meta:meta])* $member:ident: $kind:ty = ($byte:literal, $bit:literal, $bits:literal),)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $($(#[$member_meta])* pub $member: $kind,)*
        }

        const _: () = { $(assert!($crate::field::Field::at($byte, $bit, $bits).end() <= $bytes);)* };

        impl $name {
            pub const BYTES: usize = $bytes;

            /// `None` if `data` is too short.
            #[inline]
            pub fn decode(data: &[u8]) -> Option<Self> {
                use $crate::field::{Field, Wire};
                let data: &[u8; $bytes] = data.first_chunk()?;
                Some(Self { $($member: Wire::from_wire(Field::at($byte, $bit, $bits).get(data)),)* })
            }

            /// Writes the members and leaves all other bits alone.
            #[inline]
            pub fn encode(&self, data: &mut [u8]) {
                use $crate::field::{Field, Wire};
                if let Some(data) = data.first_chunk_mut::<$bytes>() {
                    $(Field::at($byte, $bit, $bits).put(data, self.$member.to_wire());)*
                }
            }
        }
    };
}
pub(crate) use wire_struct;
