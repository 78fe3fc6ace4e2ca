//! Reads a Performance Administration query from its name and parameters.

use std::fmt;
use std::str::FromStr;

use jiff::{SignedDuration, Span, SpanRelativeTo};
use mad_codec::{Counter, CounterSet};

use super::{By, HostScope, Mode, Parameters, Place, Query, QueryError, Request, Select, Test};
use model::At;

const MOST_TESTS: usize = 8;
/// The port number that stands for all of a node's.
const ALL_PORTS: u8 = 255;

/// Names one holder's freeze of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FreezeId(pub u64);

impl fmt::Display for FreezeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "f{:016x}", self.0)
    }
}

impl FromStr for FreezeId {
    type Err = String;

    fn from_str(text: &str) -> Result<FreezeId, String> {
        let id = text
            .strip_prefix('f')
            .and_then(|digits| u64::from_str_radix(digits, 16).ok());
        id.map(FreezeId)
            .ok_or_else(|| format!("{text:?} is not an id that `pa freeze` gave"))
    }
}

/// The image that a query reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pick {
    pub from: Origin,
    /// So many images later, or earlier if negative.
    pub step: i64,
}

impl Pick {
    pub fn at(at: At) -> Pick {
        Pick {
            from: Origin::At(at),
            step: 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    At(At),
    Frozen(FreezeId),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    Ask(Request, Pick),
    /// Of the totals that the request would show.
    Clear(Request),
    Freeze {
        pick: Pick,
        lease: Option<SignedDuration>,
    },
    Renew(FreezeId),
    Release(FreezeId),
    Move(FreezeId, Pick),
}

impl Call {
    pub const NAMES: [&str; 16] = [
        "image", "groups", "vfs", "traffic", "errors", "ports", "nodes", "links", "focus",
        "filter", "counters", "clear", "freeze", "renew", "release", "move",
    ];

    /// A parameter that the query has no use for is an error, so that none is ignored unnoticed.
    pub fn parse(name: &str, parameters: &[(String, String)]) -> Result<Call, QueryError> {
        Parameters::read(name, parameters, |given| given.call())
    }
}

/// Counters' names, with commas between them.
pub fn counter_list(text: &str) -> Result<CounterSet, String> {
    let counter = |text: &str| {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let known = Counter::ALL
            .into_iter()
            .find(|counter| [counter.name(), counter.raw_name()].contains(&&*name));
        known.ok_or_else(|| {
            format!(
                "{text:?} is not a counter; use {}",
                Counter::ALL.map(Counter::name).join(", ")
            )
        })
    };
    text.split(',').map(counter).collect()
}

impl Parameters<'_> {
    fn frozen(&mut self) -> Result<FreezeId, String> {
        self.parsed("frozen")?
            .ok_or_else(|| format!("{} needs frozen, the id that freeze gave", self.query))
    }

    fn step(&mut self) -> Result<Option<i64>, String> {
        let number = |text: &str| {
            let step = text.trim().parse();
            step.map_err(|_| {
                format!("step must be a whole number of images, as in 1 or -1, not {text:?}")
            })
        };
        self.text("step")?.map(number).transpose()
    }

    fn pick(&mut self) -> Result<Pick, String> {
        let from = match (self.when("at")?, self.parsed("frozen")?) {
            (Some(_), Some(_)) => {
                return Err(
                    "at and frozen each name an image; give one of them, and step to move from it"
                        .to_owned(),
                );
            }
            (_, Some(id)) => Origin::Frozen(id),
            (at, _) => Origin::At(at.unwrap_or(At::NEWEST)),
        };
        Ok(Pick {
            from,
            step: self.step()?.unwrap_or(0),
        })
    }

    /// A step without `at` counts from the image that is being moved.
    fn moving(&mut self) -> Result<Call, String> {
        let id = self.frozen()?;
        let pick = match (self.when("at")?, self.step()?) {
            (None, Some(step)) => Pick {
                from: Origin::Frozen(id),
                step,
            },
            (at, step) => Pick {
                from: Origin::At(at.unwrap_or(At::NEWEST)),
                step: step.unwrap_or(0),
            },
        };
        Ok(Call::Move(id, pick))
    }

    /// Reads the Performance Administration query of this name.
    pub fn call(&mut self) -> Result<Call, String> {
        let query = match self.query {
            "image" => Query::Image,
            "groups" => Query::Groups,
            "vfs" => Query::Vfs,
            "traffic" => Query::Traffic,
            "errors" => Query::Errors,
            "ports" => Query::Ports,
            "nodes" => Query::Nodes,
            "links" => Query::Links,
            "focus" => Query::Focus(
                self.parsed("select")?
                    .ok_or("focus needs a select, such as integrity")?,
            ),
            "filter" => Query::Filter {
                tests: self.tests()?,
                any: self.switch("any")?,
            },
            "counters" => Query::Counters(self.mode()?, self.counters()?),
            "clear" => return self.clear(),
            "freeze" => {
                return Ok(Call::Freeze {
                    pick: self.pick()?,
                    lease: self.lease()?,
                });
            }
            "renew" => return self.frozen().map(Call::Renew),
            "release" => return self.frozen().map(Call::Release),
            "move" => return self.moving(),
            other => {
                return Err(format!(
                    "there is no query {other:?}; use {}",
                    Call::NAMES.join(", ")
                ));
            }
        };
        let mut request = Request {
            page: self.page()?,
            ..self.request(query)?
        };
        if request.takes_hosts() {
            request.hosts = self.parsed("hosts")?.map(HostScope::new);
        }
        match request.query {
            Query::Traffic | Query::Errors | Query::Counters(..) => {
                request.by = self.by(&request)?
            }
            Query::Focus(_) | Query::Filter { .. } => request.ranks = self.ranks(&request)?,
            _ => {}
        }
        let pick = self.pick()?;
        if request.mode() == Some(Mode::Totals) && pick != Pick::at(At::NEWEST) {
            return Err("totals belong to no past image; leave out at, frozen and step".to_owned());
        }
        Ok(Call::Ask(request, pick))
    }

    fn request(&mut self, query: Query) -> Result<Request, String> {
        let mut request = Request::new(query);
        if matches!(request.query, Query::Image | Query::Groups | Query::Vfs) {
            return Ok(request);
        }
        match (self.text("group")?, self.text("vf")?) {
            (Some(_), Some(_)) => return Err("give a group or a vf, not both".to_owned()),
            (Some(group), _) => request.group = group.trim().to_owned(),
            (_, vf) => request.vf = vf.map(|name| name.trim().to_owned()),
        }
        let selects = match &request.query {
            Query::Focus(_) | Query::Filter { .. } | Query::Traffic | Query::Errors => {
                request.query.selects()
            }
            query => {
                let mut place = self.place()?;
                // Port 0 has no link, so there it too means all.
                place
                    .port
                    .take_if(|port| *port == 0 && *query == Query::Links);
                return Ok(Request { place, ..request });
            }
        };
        match selects
            .iter()
            .find(|select| matches!(select, Select::Vf(_)) && request.vf.is_none())
        {
            Some(select) => Err(format!(
                "{} needs a virtual fabric; name one with vf",
                select.name().replace('_', "-")
            )),
            None => Ok(request),
        }
    }

    /// `lid`, `guid`, `node` and `port`.
    pub fn place(&mut self) -> Result<Place, String> {
        let labelled = self
            .text("port")?
            .and_then(crate::topology::panel::port_of_label);
        let mut place = Place {
            lid: self.number("lid", 1, "from 1")?,
            guid: self.parsed("guid")?,
            node: self.text("node")?.map(str::to_owned),
            port: match labelled {
                Some(port) => Some(port),
                None => self.number("port", 0, "from 0 to 255")?,
            },
            is_label: labelled.is_some(),
        };
        if place.port.is_some() && !place.names_a_node() {
            return Err("a port needs its node; give lid, guid or node too".to_owned());
        }
        place.port.take_if(|port| *port == ALL_PORTS);
        Ok(place)
    }

    fn by(&mut self, request: &Request) -> Result<Option<By>, String> {
        let by = self.parsed("by")?;
        let is_of_lanes = request.vf.is_some() && request.mode().is_some();
        let is_of_deltas = request.mode().is_none_or(|mode| mode == Mode::Delta);
        if by.is_some() && (is_of_lanes || !is_of_deltas) {
            return Err("by adds up the deltas of whole ports; leave out mode and vf".to_owned());
        }
        Ok(by)
    }

    /// The counts that a focus or a filter goes by.
    fn ranks(&mut self, request: &Request) -> Result<Mode, String> {
        let mode = self.mode()?;
        let mut selects = request.query.selects().into_iter();
        match selects.find(|select| mode != Mode::Delta && !select.is_of_counts()) {
            Some(select) => Err(format!(
                "{} has no lifetime value; leave out mode, or choose a counter or a score such as integrity",
                select.name().replace('_', "-")
            )),
            None => Ok(mode),
        }
    }

    fn tests(&mut self) -> Result<Vec<Test>, String> {
        let tests = self.all("test");
        if !(1..=MOST_TESTS).contains(&tests.len()) {
            return Err(format!(
                "filter needs from 1 to {MOST_TESTS} tests, such as 'integrity>=100'"
            ));
        }
        tests.into_iter().map(str::parse).collect()
    }

    fn mode(&mut self) -> Result<Mode, String> {
        let Some(text) = self.text("mode")? else {
            return Ok(Mode::default());
        };
        let mode = Mode::ALL
            .into_iter()
            .find(|mode| mode.name().eq_ignore_ascii_case(text.trim()));
        mode.ok_or_else(|| format!("{text:?} is not a mode; use delta, raw or totals"))
    }

    fn counters(&mut self) -> Result<CounterSet, String> {
        match self.all("counter") {
            lists if lists.is_empty() => Ok(CounterSet::ALL),
            lists => counter_list(&lists.join(",")),
        }
    }

    fn clear(&mut self) -> Result<Call, String> {
        let query = Query::Counters(Mode::Totals, self.counters()?);
        let request = self.request(query)?;
        let grouped = self.has("group");
        match (self.switch("all")?, request.place.names_a_node() || grouped) {
            (true, true) => {
                Err("all means every port; leave it out to clear only those named".to_owned())
            }
            (false, false) => {
                Err("say what to clear: a node by lid, guid or node, a group, or all".to_owned())
            }
            _ => Ok(Call::Clear(request)),
        }
    }

    fn lease(&mut self) -> Result<Option<SignedDuration>, String> {
        let lease = |text: &str| {
            let span = text.trim().parse::<Span>().ok();
            let lease =
                span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
            let lease = lease.filter(SignedDuration::is_positive);
            lease.ok_or_else(|| {
                format!("{text:?} is not a lease; write a time with its unit, as in 90s or 5m")
            })
        };
        self.text("lease")?.map(lease).transpose()
    }
}
