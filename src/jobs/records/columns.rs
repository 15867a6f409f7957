//! Finds the columns that the flags name.

/// The values of the flags that name columns.
#[derive(Clone, Default)]
pub struct WantedColumns {
    pub texts: Vec<String>,
    /// None, one for all texts, or one for each.
    pub contexts: Vec<String>,
    pub group_by: Vec<String>,
    pub order_by: Option<String>,
    pub accuracy_by: Option<String>,
    /// Whether a number names a column, as it does in a table with no header.
    pub by_number: bool,
}

/// Those columns' indices in a record.
#[derive(Default)]
pub struct Places {
    /// It is never empty.
    pub texts: Vec<usize>,
    pub contexts: Vec<usize>,
    pub keys: Vec<usize>,
    pub order: Option<usize>,
}

impl Places {
    /// The columns that the model reads.
    pub fn read(&self) -> impl Iterator<Item = usize> {
        self.contexts.iter().chain(&self.texts).copied()
    }
}

/// The name of a column that has none. They count from 1.
pub fn unnamed(number: usize) -> String {
    format!("column_{number}")
}

impl WantedColumns {
    /// The names that the first text's column may have, in order of preference.
    fn text_names(&self) -> Vec<&str> {
        self.texts.first().map_or(vec!["text", "sentence"], |name| vec![name])
    }

    /// The columns that put a record in a group or a category, each with the flag that named it.
    fn keys(&self) -> impl Iterator<Item = (&String, &str)> {
        let groups = self.group_by.iter().map(|name| (name, "--group-by"));
        groups.chain(self.accuracy_by.iter().map(|name| (name, "--accuracy-by")))
    }

    /// A name for each text that tells it from a row's others: its column's, or else its context's.
    pub fn labels(&self) -> Vec<String> {
        let shares_a_column = self.texts.iter().enumerate().any(|(at, name)| self.texts[..at].contains(name));
        let names = if shares_a_column && self.contexts.len() > 1 { &self.contexts } else { &self.texts };
        names.iter().map(|name| self.spelled(name)).collect()
    }

    fn spelled(&self, name: &str) -> String {
        name.trim().parse().ok().filter(|_| self.by_number).map_or_else(|| name.trim().to_owned(), unnamed)
    }

    pub fn groups_rows(&self) -> bool {
        !self.group_by.is_empty() || self.order_by.is_some()
    }

    pub fn names_any(&self) -> bool {
        !self.texts.is_empty() || !self.contexts.is_empty() || self.order_by.is_some() || self.keys().next().is_some()
    }

    /// Whether the flags name several columns. A title or a row of data will hardly have them all.
    pub fn names_several(&self) -> bool {
        self.texts.len().max(1) + self.contexts.len() + self.keys().count() + self.order_by.iter().len() > 1
    }

    pub fn is_among(&self, names: &[String]) -> bool {
        self.text_names().iter().any(|wanted| names.iter().any(|name| alike(name, wanted)))
    }

    pub fn find(&self, names: &[String]) -> Result<Places, String> {
        let named = |name: &String, flag: &str| match self.by_number {
            true => find(names, &[&self.spelled(name)], flag).map_err(|_| {
                format!("with no header, {flag} takes a column's number from 1 to {}, not `{name}`", names.len())
            }),
            false => find(names, &[name], flag),
        };
        let texts = match (self.texts.len(), self.by_number, names.len()) {
            (0, false, _) => vec![find(names, &self.text_names(), "--column")?],
            (0, true, 1) => vec![0],
            (0, true, width) => {
                return Err(format!("give --column the number of the text's column, from 1 to {width}"));
            }
            _ => self.texts.iter().map(|name| named(name, "--column")).collect::<Result<_, _>>()?,
        };
        let other = |name: &String, flag: &str| match named(name, flag)? {
            column if texts.contains(&column) => Err(format!("{flag} names the text's own column")),
            column => Ok(column),
        };
        let contexts: Vec<_> =
            self.contexts.iter().map(|name| other(name, "--context-column")).collect::<Result<_, _>>()?;
        let pair = |at: usize| (texts[at], contexts.get(at).or(contexts.first()));
        if let Some(again) = (1..texts.len()).find(|&at| (0..at).any(|earlier| pair(earlier) == pair(at))) {
            return Err(format!("--column names `{}` twice", self.texts[again]));
        }
        let keys = self.keys().map(|(name, flag)| other(name, flag)).collect::<Result<_, _>>()?;
        let order = self.order_by.as_ref().map(|name| other(name, "--order-by")).transpose()?;
        Ok(Places { texts, contexts, keys, order })
    }
}

fn alike(name: &str, wanted: &str) -> bool {
    name.trim().to_lowercase() == wanted.trim().to_lowercase()
}

fn find(names: &[String], choices: &[&str], flag: &str) -> Result<usize, String> {
    for wanted in choices {
        for same in [|name: &str, wanted: &str| name == wanted, alike] {
            match (0..names.len()).filter(|&index| same(&names[index], wanted)).collect::<Vec<_>>()[..] {
                [] => {}
                [index] => return Ok(index),
                _ => return Err(format!("more than one column is named `{wanted}`; rename one")),
            }
        }
    }
    let shown: Vec<String> =
        names.iter().take(12).map(|name| format!("`{:.40}`", name.escape_debug().to_string())).collect();
    Err(format!("no column is named `{}`; name one with {flag} (found {})", choices.join("` or `"), shown.join(", ")))
}
