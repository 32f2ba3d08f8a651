//! A TCP relay in front of one shard, which fails where a test tells it to.

use std::{
    collections::HashMap,
    io::{self, BufReader, BufWriter, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread::{sleep, spawn},
    time::Duration,
};

use parking_lot::Mutex;

use super::{ADMIN, APP, KEEPER, Message, counted, eventually, fresh_name, read_counted};

pub struct Relay {
    pub port: u16,
    shared: Arc<Shared>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Up,
    /// Connections are cut, and new ones are closed at once.
    Down,
    /// Connections stay open, and nothing passes.
    Hanging,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// The shard has not received the statement.
    Before,
    /// The shard has run it, and the proxy has not received the answer.
    After,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Cuts that connection, once.
    Cut,
    /// Takes the whole relay down, once.
    Outage,
    /// Stalls every connection that gets there, until the trap is dropped.
    Hold,
    /// Cuts only the proxy's side, once. The shard gets the rest when the trap is dropped.
    Strand,
}

/// A statement of `user` whose text or parameters hold the last of `texts`, on a connection that has sent the others in order.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub user: &'static str,
    pub texts: &'static [&'static str],
}

/// A fault that waits for its statement. The trap is armed until it is dropped.
pub struct Trap(Arc<TrapState>);

struct TrapState {
    name: String,
    step: Step,
    moment: Moment,
    fault: Fault,
    is_taken: AtomicBool,
    has_sprung: AtomicBool,
    is_released: AtomicBool,
    discards: AtomicBool,
}

#[derive(Default)]
struct Shared {
    health: Mutex<Health>,
    traps: Mutex<Vec<Arc<TrapState>>>,
    links: Mutex<Vec<Weak<Link>>>,
    stutters: AtomicBool,
    is_closed: AtomicBool,
}

/// One relayed connection.
struct Link {
    proxy: TcpStream,
    shard: TcpStream,
    /// While set, the shard's messages pile up here.
    withheld: Mutex<Option<Vec<u8>>>,
    /// ReadyForQuery messages that the shard has sent.
    answered: AtomicUsize,
    has_shard_left: AtomicBool,
}

impl Relay {
    pub fn new(shard_port: u16) -> Relay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Relay { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let shared = relay.shared.clone();
        spawn(move || {
            for proxy in listener.incoming().flatten().take_while(|_| !shared.is_closed.load(SeqCst)) {
                let shared = shared.clone();
                spawn(move || shared.serve(proxy, shard_port));
            }
        });
        relay
    }

    pub fn set(&self, health: Health) {
        self.shared.set(health);
    }

    /// From now on, a few requests are late by some milliseconds, which widens any race between shards.
    pub fn stutter(&self) {
        self.shared.stutters.store(true, SeqCst);
    }

    pub fn trap(&self, fault: Fault, moment: Moment, step: Step) -> Trap {
        let [is_taken, has_sprung, is_released, discards] = Default::default();
        let name = fresh_name("trap");
        let trap = Arc::new(TrapState { name, step, moment, fault, is_taken, has_sprung, is_released, discards });
        let mut traps = self.shared.traps.lock();
        traps.retain(|trap| !trap.is_released.load(SeqCst));
        traps.push(trap.clone());
        Trap(trap)
    }

    /// Keeps a decided transaction prepared, until both traps are dropped. The first holds its own `COMMIT PREPARED`, and
    /// the second that of recovery, which soon steps in.
    pub fn hold_prepared(&self) -> [Trap; 2] {
        [APP, ADMIN].map(|user| self.trap(Fault::Hold, Moment::Before, Step { user, texts: &["COMMIT PREPARED"] }))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.set(Health::Down);
        self.shared.is_closed.store(true, SeqCst);
        let _wakes_the_listener = TcpStream::connect(("127.0.0.1", self.port));
    }
}

impl Trap {
    pub fn has_sprung(&self) -> bool {
        self.0.has_sprung.load(SeqCst)
    }

    #[track_caller]
    pub fn wait(&self) {
        eventually(&format!("the relay sees {:?}", self.0.step), || self.has_sprung());
    }

    /// Cuts the connections that it holds, so that what they held never arrives.
    pub fn discard(self) {
        self.0.discards.store(true, SeqCst);
    }
}

impl Drop for Trap {
    fn drop(&mut self) {
        self.0.is_released.store(true, SeqCst);
    }
}

impl Shared {
    fn set(&self, health: Health) {
        let mut current = self.health.lock();
        *current = health;
        if health == Health::Down {
            self.links.lock().drain(..).filter_map(|link| link.upgrade()).for_each(|link| link.cut());
        }
    }

    fn pass(&self) {
        wait_until(|| *self.health.lock() != Health::Hanging);
    }

    fn serve(self: Arc<Self>, proxy: TcpStream, shard_port: u16) -> io::Result<()> {
        let shard = TcpStream::connect(("127.0.0.1", shard_port))?;
        proxy.set_nodelay(true)?;
        shard.set_nodelay(true)?;
        let (withheld, answered, has_shard_left) = Default::default();
        let link = Arc::new(Link { proxy, shard, withheld, answered, has_shard_left });
        match *self.health.lock() {
            Health::Down => return Ok(()),
            _ => self.links.lock().push(Arc::downgrade(&link)),
        }
        let (shared, back) = (self.clone(), link.clone());
        spawn(move || {
            let _ = shared.answers(&back);
            back.has_shard_left.store(true, SeqCst);
            shared.pass();
            back.cut();
        });
        let _ = self.requests(&link);
        self.pass();
        // Only half, so that the shard still runs what it was sent.
        link.shard.shutdown(Shutdown::Write)
    }

    fn answers(&self, link: &Link) -> io::Result<()> {
        let (mut from, mut to) = (BufReader::new(&link.shard), BufWriter::new(&link.proxy));
        loop {
            let message = Message::read(&mut from)?;
            self.pass();
            match &mut *link.withheld.lock() {
                Some(pile) => pile.extend(message.encode()),
                None => to.write_all(&message.encode())?,
            }
            let next = from.buffer().get(1..).unwrap_or_default();
            let has_next = next.first_chunk().is_some_and(|&length| u32::from_be_bytes(length) as usize <= next.len());
            if message.tag == b'Z' || !has_next {
                to.flush()?;
            }
            link.answered.fetch_add(usize::from(message.tag == b'Z'), SeqCst);
        }
    }

    fn requests(&self, link: &Link) -> io::Result<()> {
        let (mut from, mut to) = (BufReader::new(&link.proxy), BufWriter::new(&link.shard));
        let mut startup = read_counted(&mut from)?;
        while startup.len() == 4 {
            (&link.proxy).write_all(b"N")?; // No encryption.
            startup = read_counted(&mut from)?;
        }
        self.pass();
        (&link.shard).write_all(&counted(&startup))?;
        let mut watch = Watch { startup: String::from_utf8_lossy(&startup[4..]).into(), ..Watch::default() };
        let (mut asked, mut awaiting) = (1, None);
        loop {
            let message = Message::read(&mut from)?;
            self.pass();
            let caught = watch.catch(&message, &self.traps.lock());
            match caught {
                Some(trap) if trap.moment == Moment::Before => {
                    to.flush()?;
                    self.spring(&trap, link)?;
                }
                Some(trap) => {
                    link.withheld.lock().get_or_insert_default();
                    awaiting = Some(trap);
                }
                None => {}
            }
            to.write_all(&message.encode())?;
            let asks = matches!(message.tag, b'Q' | b'S');
            if asks && self.stutters.load(SeqCst) && rand::random_ratio(1, 20) {
                sleep(Duration::from_micros(rand::random_range(0..10_000)));
            }
            if asks || from.buffer().is_empty() {
                to.flush()?;
            }
            asked += usize::from(asks);
            if let Some(trap) = awaiting.take_if(|_| asks) {
                wait_until(|| link.answered.load(SeqCst) >= asked || link.has_shard_left.load(SeqCst));
                self.spring(&trap, link)?;
                let mut withheld = link.withheld.lock();
                (&link.proxy).write_all(&withheld.take().unwrap_or_default())?;
            }
        }
    }

    /// Fails if the connection is over.
    fn spring(&self, trap: &TrapState, link: &Link) -> io::Result<()> {
        match trap.fault {
            Fault::Cut => link.cut(),
            Fault::Outage => self.set(Health::Down),
            Fault::Hold => {}
            Fault::Strand => {
                link.withheld.lock().get_or_insert_default();
                link.proxy.shutdown(Shutdown::Write)?;
            }
        }
        trap.has_sprung.store(true, SeqCst);
        if matches!(trap.fault, Fault::Cut | Fault::Outage) {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        wait_until(|| trap.is_released.load(SeqCst));
        if trap.discards.load(SeqCst) {
            link.cut();
        }
        Ok(())
    }
}

impl Link {
    fn cut(&self) {
        let _ = self.proxy.shutdown(Shutdown::Both);
        let _ = self.shard.shutdown(Shutdown::Both);
    }
}

/// Follows one connection's statements, including those that are bound by name.
#[derive(Default)]
struct Watch {
    startup: String,
    prepared: HashMap<String, String>,
    /// How many of each trap's texts have passed.
    progress: HashMap<String, usize>,
}

impl Watch {
    fn catch(&mut self, message: &Message, traps: &[Arc<TrapState>]) -> Option<Arc<TrapState>> {
        let mut body = message.reader();
        let sql = match message.tag {
            b'Q' => body.text(),
            b'B' => {
                self.prepared.get(&(body.text(), body.text()).1)?.clone() + &String::from_utf8_lossy(&message.encode())
            }
            b'P' => {
                self.prepared.insert(body.text(), body.text());
                return None;
            }
            _ => return None,
        };
        for trap in traps.iter().filter(|trap| !trap.is_released.load(SeqCst)) {
            let is_of = |user: &str| self.startup.contains(&format!("user\0{user}\0"));
            if !(is_of(trap.step.user) || trap.step.user == ADMIN && is_of(KEEPER)) {
                continue;
            }
            let seen = self.progress.entry(trap.name.clone()).or_default();
            *seen += trap.step.texts[*seen..].iter().take_while(|text| sql.contains(**text)).count();
            if *seen == trap.step.texts.len() {
                *seen = 0;
                if trap.fault == Fault::Hold || !trap.is_taken.swap(true, SeqCst) {
                    return Some(trap.clone());
                }
            }
        }
        None
    }
}

fn wait_until(holds: impl Fn() -> bool) {
    while !holds() {
        sleep(Duration::from_millis(5));
    }
}
