//! Reads a Python pickle as inert data: classes and functions stay names, and calls are recorded but never run.
//!
//! candle's pickle reader can panic on a malformed file. This one returns errors, and bounds its bytes and steps.
//!
//! The opcodes are those of protocols 2 to 5, as Python's `pickletools` lists them.

use std::collections::HashMap;
use std::io::Read;

use super::binary::Fields;
use super::error::{Parsed, damaged};

pub const MAX_BYTES: u64 = 32 << 20;
/// The limit is about four times what GPT-2 1558M needs with its optimiser's state.
const MAX_OPERATIONS: usize = 1 << 19;
const MAX_LINE_BYTES: usize = 1024;

/// Objects refer to each other by index, so sharing costs nothing and a cycle cannot make a drop recurse.
type Id = usize;

#[derive(Debug)]
enum Node {
    Integer(i64),
    Text(String),
    /// `module.name`
    Global(String),
    /// A tuple, list or set.
    Sequence(Vec<Id>),
    /// Alternating keys and values.
    Dict(Vec<Id>),
    Call {
        callable: Id,
        arguments: Id,
        /// The attributes that the object would be given afterwards.
        state: Option<Id>,
    },
    /// A persistent id, which refers to data outside the pickle, such as a tensor's storage.
    Persistent(Id),
    /// None, a float or bytes, none of which describe a model.
    Other,
}

pub struct Pickle {
    nodes: Vec<Node>,
    root: Id,
}

#[derive(Clone, Copy)]
pub struct Object<'a> {
    nodes: &'a [Node],
    id: Id,
}

impl Pickle {
    /// Stops right after the pickle's end, where another may begin.
    pub fn read(fields: &mut Fields<impl Read>) -> Parsed<Self> {
        let mut machine = Machine::default();
        for _ in 0..MAX_OPERATIONS {
            match fields.array()? {
                [b'.'] => return Ok(Self { root: machine.pop()?, nodes: machine.nodes }),
                [opcode] => machine.step(opcode, fields)?,
            }
        }
        Err(damaged(format!("its pickle takes more than {MAX_OPERATIONS} steps")))
    }

    pub fn root(&self) -> Object<'_> {
        Object { nodes: &self.nodes, id: self.root }
    }

    /// Every object, whether or not it is reachable from the root.
    pub fn objects(&self) -> impl Iterator<Item = Object<'_>> {
        (0..self.nodes.len()).map(|id| Object { nodes: &self.nodes, id })
    }
}

impl<'a> Object<'a> {
    fn at(self, id: Id) -> Self {
        Self { id, ..self }
    }

    /// The value of a non-negative integer. Booleans are 0 and 1.
    pub fn size(self) -> Option<usize> {
        if let Node::Integer(number) = self.nodes[self.id] { number.try_into().ok() } else { None }
    }

    pub fn text(self) -> Option<&'a str> {
        if let Node::Text(text) = &self.nodes[self.id] { Some(text) } else { None }
    }

    pub fn global(self) -> Option<&'a str> {
        if let Node::Global(name) = &self.nodes[self.id] { Some(name) } else { None }
    }

    /// The name of what would be called, and its arguments.
    pub fn call(self) -> Option<(&'a str, Self)> {
        let Node::Call { callable, arguments, .. } = self.nodes[self.id] else { return None };
        Some((self.at(callable).global()?, self.at(arguments)))
    }

    /// An instance's attributes. Any other object stands for itself.
    pub fn attributes(self) -> Self {
        if let Node::Call { state: Some(state), .. } = self.nodes[self.id] { self.at(state) } else { self }
    }

    pub fn persistent(self) -> Option<Self> {
        if let Node::Persistent(id) = self.nodes[self.id] { Some(self.at(id)) } else { None }
    }

    pub fn items(self) -> impl ExactSizeIterator<Item = Self> {
        let ids = if let Node::Sequence(ids) = &self.nodes[self.id] { ids.as_slice() } else { &[] };
        ids.iter().map(move |&id| self.at(id))
    }

    pub fn entries(self) -> impl Iterator<Item = (Self, Self)> {
        let ids = if let Node::Dict(ids) = &self.nodes[self.id] { ids.as_slice() } else { &[] };
        ids.as_chunks().0.iter().map(move |&[key, value]| (self.at(key), self.at(value)))
    }

    pub fn get(self, key: &str) -> Option<Self> {
        self.entries().filter(|(name, _)| name.text() == Some(key)).last().map(|(_, value)| value)
    }
}

#[derive(Default)]
struct Machine {
    nodes: Vec<Node>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u64, Id>,
}

impl Machine {
    fn step(&mut self, opcode: u8, fields: &mut Fields<impl Read>) -> Parsed<()> {
        match opcode {
            0x80 => drop(fields.array::<1>()?), // PROTO
            0x95 => drop(fields.array::<8>()?), // FRAME
            b'(' => self.marks.push(self.stack.len()),
            b'0' => drop(self.pop()?),
            b'1' => drop(self.pop_marked()?),
            b'2' => self.stack.push(self.top()?),
            b'b' => self.build()?,
            b'q' => self.remember(fields.unsigned::<1>()?)?,
            b'r' => self.remember(fields.unsigned::<4>()?)?,
            0x94 => self.remember(self.memo.len() as u64)?,
            b'h' => self.recall(fields.unsigned::<1>()?)?,
            b'j' => self.recall(fields.unsigned::<4>()?)?,
            b'a' => self.pop_many(1).and_then(|ids| self.extend(ids))?, // APPEND
            b's' => self.pop_many(2).and_then(|ids| self.extend(ids))?, // SETITEM
            b'e' | b'u' | 0x90 => self.pop_marked().and_then(|ids| self.extend(ids))?,
            _ => {
                let node = self.make(opcode, fields)?;
                self.stack.push(self.nodes.len());
                self.nodes.push(node);
            }
        }
        Ok(())
    }

    /// Handles the opcodes that push a new object.
    fn make(&mut self, opcode: u8, fields: &mut Fields<impl Read>) -> Parsed<Node> {
        Ok(match opcode {
            b'N' => Node::Other,
            b'G' => fields.array::<8>().map(|_| Node::Other)?,
            b'C' => fields.counted::<1>().map(|_| Node::Other)?,
            b'B' | 0x8b => fields.counted::<4>().map(|_| Node::Other)?,
            0x8e | 0x96 => fields.counted::<8>().map(|_| Node::Other)?,
            0x88 => Node::Integer(1),
            0x89 => Node::Integer(0),
            b'K' => Node::Integer(fields.unsigned::<1>()? as i64),
            b'M' => Node::Integer(fields.unsigned::<2>()? as i64),
            b'J' => Node::Integer(i32::from_le_bytes(fields.array()?).into()),
            b'I' => line(fields)?.parse().map_or(Node::Other, Node::Integer),
            0x8a => long_integer(&fields.counted::<1>()?),
            b'U' | 0x8c => Node::Text(fields.text::<1>()?),
            b'T' | b'X' => Node::Text(fields.text::<4>()?),
            0x8d => Node::Text(fields.text::<8>()?),
            b')' | b']' | 0x8f => Node::Sequence(Vec::new()),
            0x85..=0x87 => Node::Sequence(self.pop_many(usize::from(opcode - 0x84))?),
            b't' | 0x91 => Node::Sequence(self.pop_marked()?),
            b'}' => Node::Dict(Vec::new()),
            b'Q' => Node::Persistent(self.pop()?),
            b'c' => Node::Global(format!("{}.{}", line(fields)?, line(fields)?)),
            0x93 => match self.pop_many(2)?.iter().map(|&id| self.object(id).text()).collect::<Vec<_>>()[..] {
                [Some(module), Some(name)] if module.len() + name.len() < MAX_LINE_BYTES => {
                    Node::Global(format!("{module}.{name}"))
                }
                _ => return Err(damaged("its pickle names a class by something other than a name")),
            },
            // REDUCE, NEWOBJ, and NEWOBJ_EX, which also has keyword arguments.
            b'R' | 0x81 | 0x92 => {
                let ids = self.pop_many(if opcode == 0x92 { 3 } else { 2 })?;
                self.call(ids[0], ids[1])
            }
            _ => return Err(damaged(format!("its pickle has the unknown opcode {opcode:#04x}"))),
        })
    }

    fn call(&mut self, callable: Id, arguments: Id) -> Node {
        if self.object(callable).global() != Some("collections.OrderedDict") {
            return Node::Call { callable, arguments, state: None };
        }
        // Python 2 passes the entries as a list of pairs. It is emptied, so that using it again copies nothing.
        let list = self.object(arguments).items().next().map(|list| list.id);
        let pairs = match list.map(|id| &mut self.nodes[id]) {
            Some(Node::Sequence(pairs)) => std::mem::take(pairs),
            _ => Vec::new(),
        };
        let pairs = pairs.into_iter().map(|pair| self.object(pair).items()).filter(|pair| pair.len() == 2);
        Node::Dict(pairs.flatten().map(|object| object.id).collect())
    }

    fn build(&mut self) -> Parsed<()> {
        let (attributes, target) = (self.pop()?, self.top()?);
        if let Node::Call { state, .. } = &mut self.nodes[target] {
            *state = Some(attributes);
        }
        Ok(())
    }

    fn object(&self, id: Id) -> Object<'_> {
        Object { nodes: &self.nodes, id }
    }

    fn top(&self) -> Parsed<Id> {
        self.stack.last().copied().ok_or_else(|| damaged("its pickle reads from an empty stack"))
    }

    fn pop(&mut self) -> Parsed<Id> {
        self.top().inspect(|_| self.stack.truncate(self.stack.len() - 1))
    }

    fn pop_from(&mut self, start: Option<usize>) -> Parsed<Vec<Id>> {
        let start = start.filter(|&start| start <= self.stack.len());
        Ok(self.stack.split_off(start.ok_or_else(|| damaged("its pickle pops more objects than its stack holds"))?))
    }

    fn pop_many(&mut self, count: usize) -> Parsed<Vec<Id>> {
        self.pop_from(self.stack.len().checked_sub(count))
    }

    fn pop_marked(&mut self) -> Parsed<Vec<Id>> {
        let mark = self.marks.pop();
        self.pop_from(mark)
    }

    fn extend(&mut self, ids: Vec<Id>) -> Parsed<()> {
        let target = self.top()?;
        if let Node::Sequence(members) | Node::Dict(members) = &mut self.nodes[target] {
            members.extend(ids);
        }
        Ok(())
    }

    fn remember(&mut self, key: u64) -> Parsed<()> {
        self.memo.insert(key, self.top()?);
        Ok(())
    }

    fn recall(&mut self, key: u64) -> Parsed<()> {
        let id = self.memo.get(&key).ok_or_else(|| damaged("its pickle refers to a missing memo entry"))?;
        self.stack.push(*id);
        Ok(())
    }
}

fn line(fields: &mut Fields<impl Read>) -> Parsed<String> {
    let mut bytes = Vec::new();
    while bytes.len() < MAX_LINE_BYTES {
        match fields.array()? {
            [b'\n'] => return Ok(String::from_utf8_lossy(&bytes).into_owned()),
            [byte] => bytes.push(byte),
        }
    }
    Err(damaged("its pickle has a name that is too long"))
}

/// Decodes a little-endian two's-complement integer of up to eight bytes.
fn long_integer(bytes: &[u8]) -> Node {
    let sign = bytes.last().map_or(0, |&byte| -i64::from(byte >> 7));
    let number = bytes.iter().rev().fold(sign, |number, &byte| number << 8 | i64::from(byte));
    if bytes.len() <= 8 { Node::Integer(number) } else { Node::Other }
}
