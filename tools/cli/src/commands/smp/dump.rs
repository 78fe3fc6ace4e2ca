//! Prints an attribute from a table of its fields: as the dotted lines of infiniband-diags, or as rows.

use std::fmt::{self, Display, Formatter};
use std::net::Ipv6Addr;

use mad_codec::Guid;
use mad_codec::field::Field;
use model::table::Table;

/// One field of an attribute, and how it is printed.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub label: &'a str,
    /// The offset of the byte in which the field starts.
    pub byte: u16,
    /// The field's first bit, counted from the top of that byte.
    pub bit: u16,
    pub bits: u8,
    pub style: Style,
}

/// Makes a [`Line`], briefly enough for a table of them.
pub const fn line(label: &str, byte: u16, bit: u16, bits: u8, style: Style) -> Line<'_> {
    Line {
        label,
        byte,
        bit,
        bits,
        style,
    }
}

#[derive(Clone, Copy)]
pub enum Style {
    /// Only the label, as it stands.
    Heading,
    Decimal,
    /// Two digits for each byte. In rows, 64 bits are text, as a GUID is.
    Hex,
    /// Upper-case hex of at least so many digits.
    Upper(usize),
    /// Lower-case hex without leading zeros.
    Lower,
    /// A key, shown only on request.
    Secret,
    /// 16 bytes.
    Gid,
    /// 64 bytes of text.
    Description,
    /// A name for each value from 0, and a pattern for the values that have none.
    Code(&'static [&'static str], &'static str),
    /// A name for each bit, of which one is set, and words for 0.
    OneOf(&'static [&'static str], &'static str),
    /// The name of each bit that is set, joined by "or".
    AnyOf(&'static Choices),
    /// A mask, and beneath it the name of each bit that is set.
    Flags(&'static [&'static str]),
}

/// The words for a field in which several bits may be set, such as the supported widths.
pub struct Choices {
    /// A name for each bit.
    pub names: &'static [&'static str],
    /// Values with words of their own.
    pub special: &'static [(u64, &'static str)],
    /// The combinations that the specification defines. If there are any, others print as extensions.
    pub standard: &'static [u64],
}

/// Lines whose values start in one column.
#[derive(Clone, Copy)]
pub struct Layout<'a> {
    pub lines: &'a [Line<'a>],
    pub indent: &'static str,
    pub colon: &'static str,
    /// The width of the label, the colon and the dots together.
    pub width: usize,
    /// Where the fields' byte 0 is in the data.
    pub start: usize,
    pub show_keys: bool,
}

impl<'a> Layout<'a> {
    /// The layout in which smpquery and perfquery print an attribute.
    pub const fn attribute(lines: &'a [Line<'a>]) -> Self {
        Layout {
            lines,
            indent: "",
            colon: ":",
            width: 33,
            start: 0,
            show_keys: false,
        }
    }

    /// The layout in which saquery prints a record.
    pub const fn record(width: usize, lines: &'a [Line<'a>]) -> Self {
        Layout {
            lines,
            indent: "\t\t",
            colon: "",
            width,
            start: 0,
            show_keys: false,
        }
    }

    fn data<'d>(&self, data: &'d [u8]) -> &'d [u8] {
        data.get(self.start..).unwrap_or_default()
    }

    pub fn text(self, data: &[u8]) -> impl Display {
        let data = self.data(data);
        fmt::from_fn(move |f| {
            for line in self.lines {
                let label = line.label;
                if let Style::Heading = line.style {
                    writeln!(f, "{label}")?;
                    continue;
                }
                let dots = self.width.saturating_sub(label.len() + self.colon.len());
                write!(f, "{}{label}{}{:.<dots$}", self.indent, self.colon, "")?;
                match line.style {
                    Style::Secret if !self.show_keys => writeln!(f, "<not displayed>")?,
                    _ => writeln!(f, "{}", line.text(data))?,
                }
            }
            Ok(())
        })
    }

    /// Adds a column for each field, named after its label.
    pub fn columns<R: AsRef<[u8]>>(&self, table: &mut Table<'_, R>) {
        for line in self.lines {
            let Line {
                label, bits, style, ..
            } = *line;
            let name = snake_case(label);
            let text = |row: &R| line.text(self.data(row.as_ref())).to_string();
            match style {
                Style::Heading => continue,
                _ if matches!(label, "reserved" | "resv2") => continue,
                Style::Secret => table.column(name, |row| self.show_keys.then(|| text(row))),
                Style::Description => table.column(name, |row| {
                    mad_codec::smp::description(line.bytes(self.data(row.as_ref())))
                }),
                Style::Hex if bits == 64 => table.column(name, text),
                Style::Gid | Style::Code(..) | Style::OneOf(..) | Style::AnyOf(_) => {
                    table.column(name, text)
                }
                _ => table.column(name, |row| line.field().get(self.data(row.as_ref()))),
            };
        }
    }
}

impl Line<'_> {
    pub fn field(&self) -> Field {
        Field::at(self.byte, self.bit, self.bits)
    }

    fn bytes<'d>(&self, data: &'d [u8]) -> &'d [u8] {
        data.get(usize::from(self.byte)..).unwrap_or_default()
    }

    pub fn text(&self, data: &[u8]) -> impl Display {
        fmt::from_fn(move |f| self.write(f, data))
    }

    fn write(&self, f: &mut Formatter<'_>, data: &[u8]) -> fmt::Result {
        let Line { bits, style, .. } = *self;
        let value = self.field().get(data);
        let set = |names: &'static [&'static str]| {
            (0..)
                .zip(names)
                .filter(move |(bit, name)| value >> bit & 1 == 1 && !name.is_empty())
                .map(|(_, name)| *name)
        };
        match style {
            Style::Heading => Ok(()),
            Style::Decimal => value.fmt(f),
            Style::Hex => {
                let digits = usize::from(bits.div_ceil(8)) * 2;
                write!(f, "0x{value:0digits$x}")
            }
            Style::Upper(digits) => write!(f, "0x{value:0digits$X}"),
            Style::Lower => write!(f, "{value:#x}"),
            Style::Secret => Guid(value).fmt(f),
            Style::Gid => {
                Ipv6Addr::from(self.bytes(data).first_chunk().copied().unwrap_or([0; 16])).fmt(f)
            }
            Style::Description => f.write_str(&description(self.bytes(data))),
            Style::Code(names, other) => {
                match names.get(value as usize).filter(|name| !name.is_empty()) {
                    Some(name) => f.write_str(name),
                    None => f.write_str(&other.replace("{}", &value.to_string())),
                }
            }
            Style::OneOf(names, none) => {
                match set(names).next().filter(|_| value.is_power_of_two()) {
                    Some(name) => f.write_str(name),
                    None if value == 0 => f.write_str(none),
                    None => write!(f, "undefined ({value})"),
                }
            }
            Style::AnyOf(Choices {
                names,
                special,
                standard,
            }) => {
                if let Some((_, words)) = special.iter().find(|(code, _)| *code == value) {
                    return f.write_str(words);
                }
                let known = value >> names.len() == 0;
                let undefined = format!("undefined ({value})");
                let mut words: Vec<&str> = set(names).collect();
                words.extend((value == 0 || !known).then_some(undefined.as_str()));
                let extension = known && !standard.is_empty() && !standard.contains(&value);
                write!(
                    f,
                    "{}{}",
                    words.join(" or "),
                    if extension { " (IBA extension)" } else { "" }
                )
            }
            Style::Flags(names) => {
                write!(f, "{value:#x}")?;
                set(names).try_for_each(|name| write!(f, "\n\t\t\t\t{name}"))
            }
        }
    }
}

/// A node's description as infiniband-diags print it: a space for each byte that is not plain ASCII.
pub fn description(bytes: &[u8]) -> String {
    let text = bytes.iter().take(64).take_while(|&&byte| byte != 0);
    text.map(|&byte| {
        if byte.is_ascii_graphic() {
            char::from(byte)
        } else {
            ' '
        }
    })
    .collect()
}

/// `VLArbHighCap` becomes `vl_arb_high_cap`.
fn snake_case(label: &str) -> String {
    let run_together = [("VLs", "Vls"), ("SLto", "SlTo"), ("SMSL", "SmSl")];
    let label = run_together
        .iter()
        .fold(label.to_owned(), |label, (from, to)| {
            label.replace(from, to)
        });
    let letters = label.as_bytes();
    let mut name = String::new();
    for (at, letter) in letters.iter().enumerate() {
        let follows = |test: fn(&u8) -> bool| at > 0 && test(&letters[at - 1]);
        let ends_capitals = follows(u8::is_ascii_uppercase)
            && letters.get(at + 1).is_some_and(u8::is_ascii_lowercase);
        if letter.is_ascii_uppercase()
            && (follows(u8::is_ascii_lowercase) || follows(u8::is_ascii_digit) || ends_capitals)
        {
            name.push('_');
        }
        name.push(letter.to_ascii_lowercase().into());
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_become_column_names() {
        let labels = [
            "VLArbHighCap",
            "OperVLs",
            "SMLid",
            "SM_Key",
            "OptSLtoVLMapping",
            "XmtDataSL10",
            "FromLID",
        ];
        assert_eq!(
            labels.map(snake_case).join(" "),
            "vl_arb_high_cap oper_vls sm_lid sm_key opt_sl_to_vl_mapping xmt_data_sl10 from_lid"
        );
    }

    #[test]
    fn a_description_cannot_reach_the_terminal() {
        assert_eq!(description(b"a\x1b[2J\xc3\xa9\0b"), "a [2J  ");
        assert_eq!(description(&[b'x'; 70]).len(), 64);
    }
}
